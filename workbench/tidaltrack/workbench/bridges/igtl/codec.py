"""OpenIGTLink's bytes. It writes header version 1, which every peer reads, and reads version 2 as well."""

import struct
from dataclasses import dataclass, field
from io import BufferedIOBase
from typing import Any

import anycrc
import numpy as np

from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.messages import MAX_MESSAGE_BYTES, MAX_SIDE_PX, Pixels

NAME_BYTES = 20
_HEADER = struct.Struct(">H12s20sQQQ")  # version, type, device, time, body size, CRC
_EXTENDED = struct.Struct(">HHII")  # the sizes of itself, the metadata's index and the metadata; an ID
_ENTRY = struct.Struct(">HHI")  # of that index: the key's size, the value's encoding and size
_IMAGE = struct.Struct(">HBBBB3H12f3H3H")  # version, components, type, endian, frame, size, placing, subvolume
_STRING = struct.Struct(">HH")  # encoding, size
_SENSOR = struct.Struct(">BBQ")  # count, status, unit
_SCALARS = {2: "i1", 3: "u1", 4: "i2", 5: "u2", 6: "i4", 7: "u4"}
_UINT16, _BIG_ENDIAN, _LITTLE_ENDIAN, _RAS, _ASCII = 5, 1, 2, 1, 3
_crc = anycrc.Model("CRC64-ECMA-182")


class BadMessageError(ValueError):
    """A message that cannot be used. The next one may be."""


class BadStreamError(ValueError):
    """Bytes after which the start of the next message cannot be found."""


@dataclass(frozen=True)
class Message:
    kind: str
    device: str
    time_ns: int
    content: bytes
    metadata: dict[str, str] = field(default_factory=dict)


def encode(message: Message) -> bytes:
    stamp, content = (message.time_ns << 32) // 10**9, message.content
    names = message.kind.encode(), message.device.encode()
    return _HEADER.pack(1, *names, stamp, len(content), _crc.calc(content)) + content


def read_message(stream: BufferedIOBase) -> Message | None:
    """None once the stream ends."""
    if len(header := stream.read(_HEADER.size)) < _HEADER.size:
        return None
    version, kind, device, stamp, size, crc = _HEADER.unpack(header)
    if version not in (1, 2):
        raise BadStreamError("It does not speak OpenIGTLink with header version 1 or 2.")
    if size > MAX_MESSAGE_BYTES:
        raise BadStreamError(f"A message has {size} bytes, and the limit is {MAX_MESSAGE_BYTES}.")
    if len(body := stream.read(size)) < size:
        return None
    if _crc.calc(body) != crc:
        raise BadMessageError("Its checksum is wrong.")
    content, metadata = _split(body) if version == 2 and body else (body, {})
    return Message(_text(kind), _text(device), (stamp * 10**9 + 2**31) >> 32, content, metadata)


def transform(translation_mm: Floats) -> bytes:
    return np.vstack([np.eye(3), translation_mm]).astype(">f4").tobytes()


def string(text: str) -> bytes:
    return _STRING.pack(_ASCII, len(data := text.encode("ascii"))) + data


def image(pixels: Pixels, placing_ras_mm: Floats) -> bytes:
    """The rows of `placing_ras_mm` are the steps to the next column, row and slice, and the image's centre."""
    size = *pixels.shape[::-1], 1
    header = _IMAGE.pack(1, 1, _UINT16, _LITTLE_ENDIAN, _RAS, *size, *placing_ras_mm.flat, 0, 0, 0, *size)
    return header + pixels.astype("<u2").tobytes()


def pixels_of(message: Message) -> Pixels:
    _, components, scalar, endian, _, *numbers = _unpack(_IMAGE, message.content)
    size, subvolume = numbers[:3], numbers[-6:]
    shape = [side for side in reversed(size) if side != 1]  # pyigtl puts a 2D array on the last two axes
    if components != 1 or len(shape) != 2 or subvolume != [0, 0, 0, *size]:
        raise BadMessageError("Send one whole grey frame in each IMAGE.")
    if not 0 < min(shape) <= max(shape) <= MAX_SIDE_PX:
        raise BadMessageError(f"A frame has up to {MAX_SIDE_PX} pixels a side.")
    if scalar not in _SCALARS or endian not in (_BIG_ENDIAN, _LITTLE_ENDIAN):
        raise BadMessageError("Send pixels as whole numbers, with their byte order.")
    dtype = np.dtype((">" if endian == _BIG_ENDIAN else "<") + _SCALARS[scalar])
    if len(message.content) != _IMAGE.size + shape[0] * shape[1] * dtype.itemsize:
        raise BadMessageError("Its pixels do not fill its size.")
    pixels = np.frombuffer(message.content, dtype, offset=_IMAGE.size).reshape(shape)
    if not np.can_cast(dtype, np.uint16) and not 0 <= pixels.min() <= pixels.max() < 2**16:
        raise BadMessageError("Send pixels from 0 to 65535.")
    return pixels.astype(np.uint16, copy=False)


def values_of(sensor: Message) -> list[float]:
    count, _, _ = _unpack(_SENSOR, sensor.content)
    return list(_unpack(struct.Struct(f">{count}d"), sensor.content, _SENSOR.size))


def text_of(message: Message) -> str:
    _, size = _unpack(_STRING, message.content)
    return _text(*_unpack(struct.Struct(f"{size}s"), message.content, _STRING.size))


def _split(body: bytes) -> tuple[bytes, dict[str, str]]:
    start, index_size, values_size, _ = _unpack(_EXTENDED, body)
    if (end := len(body) - index_size - values_size) < start:
        raise BadMessageError("Its metadata is longer than itself.")
    metadata, at = {}, end + index_size
    for entry in range(_unpack(struct.Struct(">H"), body, end)[0] if index_size else 0):
        key_size, _, value_size = _unpack(_ENTRY, body, end + 2 + entry * _ENTRY.size)
        key, value = _unpack(struct.Struct(f"{key_size}s{value_size}s"), body, at)
        metadata[_text(key)], at = _text(value), at + key_size + value_size
    return body[start:end], metadata


def _unpack(layout: struct.Struct, data: bytes, offset: int = 0) -> tuple[Any, ...]:
    if len(data) < offset + layout.size:
        raise BadMessageError("It stops part of the way through.")
    return layout.unpack_from(data, offset)


def _text(data: bytes) -> str:
    return data.partition(b"\0")[0].decode(errors="replace").strip()

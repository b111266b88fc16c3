"""Frames in NumPy arrays and single pictures."""

import math
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

import cv2
import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.files.frames import Frames, Stored, check_shape


def open_array(path: Path) -> Frames:
    with _array_file(path) as file:
        shape, by_column, dtype = _array_header(file)
        offset = file.tell()
    sides = shape[:-1] if len(shape) == 4 and shape[-1] == 1 else shape
    if len(sides) < 2 or sum(side > 1 for side in sides[:-2]) > 1 or dtype.kind not in "iuf":
        raise InputError(f"{path} is an array of {dtype} and shape {shape}. Save numbers as [frames, rows, columns].")
    count, rows, columns = math.prod(sides[:-2]), *sides[-2:]
    if path.suffix.lower() == ".npy":
        read = partial(mapped, path, offset, dtype, (count, rows, columns), by_column)
    elif by_column:
        raise InputError(f"{path} is packed column by column, so it cannot be streamed. Save it with numpy.save.")
    else:
        read = partial(_unpacked, path, (rows, columns))
    return Frames(path, count, (rows, columns), read)


def open_picture(path: Path) -> Frames:
    rows, columns = next(_picture(path)).shape[:2]
    return Frames(path, 1, (rows, columns), partial(_picture, path))


def mapped(
    path: Path, offset: int, dtype: np.dtype[np.generic], shape: tuple[int, int, int], by_column: bool = False
) -> Iterator[Stored]:
    for index in range(shape[0]):
        # A new map for each frame: one that stayed open would keep every page that it had read.
        yield np.array(np.memmap(path, dtype, "r", offset, shape, "F" if by_column else "C")[index])


@contextmanager
def _array_file(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        if len(names := archive.namelist()) != 1:
            raise InputError(f"{path} holds {len(names)} arrays ({', '.join(names[:5])}). Save the frames alone.")
        with archive.open(names[0]) as member:
            yield member


def _array_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[np.generic]]:
    if np.lib.format.read_magic(file) == (1, 0):
        return np.lib.format.read_array_header_1_0(file)
    return np.lib.format.read_array_header_2_0(file)


def _unpacked(path: Path, shape: tuple[int, int]) -> Iterator[Stored]:
    with _array_file(path) as file:
        dtype = _array_header(file)[2]
        while data := file.read(math.prod(shape) * dtype.itemsize):
            yield np.frombuffer(data, dtype).reshape(shape)


def _picture(path: Path) -> Iterator[Stored]:
    data = path.read_bytes()
    if data.startswith(b"\x89PNG"):  # a small one can unpack to gigabytes
        check_shape(path, struct.unpack_from(">2I", data, 16)[::-1])
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise InputError(f"{path} is damaged, or is not the picture that its name says. Copy or export it again.")
    yield pixels

"""A pydicom plugin for the compressions that GDCM cannot read: 12-bit JPEG and high-throughput JPEG 2000."""

from collections.abc import Callable
from functools import cache
from typing import Any

import imagecodecs
from numpy.typing import NDArray
from pydicom import uid
from pydicom.pixels.decoders.base import DecodeRunner, get_decoder

_CODECS: dict[str, Callable[[bytes], NDArray[Any]]] = {
    **dict.fromkeys([uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit], imagecodecs.jpeg8_decode),
    **dict.fromkeys([uid.HTJ2K, uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL], imagecodecs.jpeg2k_decode),
}


@cache
def add_codecs() -> None:
    for syntax in _CODECS:
        get_decoder(syntax).add_plugin("imagecodecs", (__name__, "decode_frame"))


def is_available(syntax: str) -> bool:
    return syntax in _CODECS


def decode_frame(data: bytes, runner: DecodeRunner) -> bytes:
    return _CODECS[runner.transfer_syntax](data).astype(runner.pixel_dtype).tobytes()

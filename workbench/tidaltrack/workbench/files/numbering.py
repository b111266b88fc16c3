"""The order of frames that only their files' names give."""

import re
from itertools import pairwise
from pathlib import Path

import numpy as np
from natsort import natsorted, ns

from tidaltrack.protocol.errors import InputError

_NUMBER = re.compile(r"([-+]?\d+(?:[.,]\d+)?)", re.ASCII)


def in_numbered_order(folder: Path, images: list[Path]) -> list[Path]:
    """A second series, or a stray picture, would put frames at the wrong times."""
    named = zip(_without_angles(folder, images), images, strict=True)
    ordered = natsorted(named, key=lambda pair: pair[0])
    names = [name for name, _ in ordered]
    if re.search(r"\d\.\d", " ".join(names)) and names != natsorted(names, alg=ns.FLOAT):
        raise _in_doubt(folder, "decimals")
    for (name, image), (next_name, next_image) in pairwise(ordered):
        same_number = list(map(int, re.findall(r"\d+", name))) == list(map(int, re.findall(r"\d+", next_name)))
        if same_number or re.sub(r"\d+", "0", name) != re.sub(r"\d+", "0", next_name):
            raise InputError(
                f"{image} and {next_image} are not two frames of one numbered series. "
                "Keep each view in a folder of its own, with no other pictures."
            )
    return [image for _, image in ordered]


def _without_angles(folder: Path, images: list[Path]) -> list[str]:
    """Grabbers put the gantry's angle beside the frame's number. It may fall as well as rise, and pass through 0°."""
    names = [str(image.relative_to(folder).with_suffix("")).lower() for image in images]
    parts = [_NUMBER.split(name) for name in names]
    if len({tuple(each[::2]) for each in parts}) > 1:
        return names
    columns = list(zip(*parts, strict=True))
    angles = [at for at in range(1, len(columns), 2) if _through_zero(columns[at]) or _has_decimals(columns[at])]
    rest = ["".join("_" if at in angles else part for at, part in enumerate(each)) for each in parts]
    if len(set(rest)) == len(rest):
        return rest
    if any(_through_zero(columns[at]) for at in angles):
        raise _in_doubt(folder, "angles on both sides of 0°")
    return names


def _has_decimals(column: tuple[str, ...]) -> bool:
    return any(re.search("[.,]", text) for text in column) and bool(abs(_values(column)).max() <= 360)


def _through_zero(column: tuple[str, ...]) -> bool:
    values = np.sort(_values(column))
    wraps = values[0] < 10 and 350 < values[-1] <= 360 and np.diff(values).max() > 90
    return bool(wraps) or len({text.startswith("-") for text in column}) > 1


def _values(column: tuple[str, ...]) -> np.ndarray:
    return np.array([float(text.replace(",", ".")) for text in column])


def _in_doubt(folder: Path, what: str) -> InputError:
    return InputError(f"The names in {folder} hold {what}, which could be in either order. Number them 1, 2, 3.")

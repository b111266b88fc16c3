"""Tell from a CT image's tags and description which part of the breath it shows."""

import re
from dataclasses import dataclass

from pydicom import Dataset

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.files import items, number, tags, text

PHASE_TAGS = tags(
    "NominalPercentageOfRespiratoryPhase",
    "RespiratorySynchronizationSequence",
    "TemporalPositionIdentifier",
    "NumberOfTemporalPositions",
    "SeriesDescription",
    "ImageComments",
    "ImageType",
)

_NUMBER = r"(?<![\d.])(\d{1,3}(?:[.,]\d{1,2})?)"
_BLEND_WORD = re.compile(
    r"average|avg|untagged|m(ax|in)(imum)?[ _-]?(ip|intensity)"
    r"|(?<![a-z])(d?ct|d|t)?(ave|aveip|aip|mip|mean)(ct)?(?![a-z])",
    re.I,
)
_RANGE = re.compile(r"(?<![\w.])(\d\d-|(0+(\.0)?|\d\d?(\.\d)?\s*%)\s*(-|–|->|to|\.\.)\s*)\d{2,3}(\.\d)?\s*%", re.I)
_TARGET_PHASE = re.compile(rf"\bT\s*=\s*{_NUMBER}\s*%", re.I)
_NOT_BREATHING = re.compile(r"(asir(-?v)?|safire|dose)\W*\d+\s*%", re.I)
_PERCENT = re.compile(rf"{_NUMBER}\s*%(?:[ _]*(in|ex)(?:hale|halation|sp|p|spiration|piration)?(?![a-z]))?", re.I)
_DIRECTION_FIRST = re.compile(rf"(?<![a-z])(in|ex)[ _]*{_NUMBER}\s*%", re.I)
_PERCENT_IN_WORDS = re.compile(r"(?<=\d)[ _]*(pct|pc|perc|per ?cent|pro[cz](ent)?)(?![a-z])", re.I)
_NO_SIGN = re.compile(r"(?<![a-z])(?:phase|ph|ct_rp|ct)[ _=]?(\d0)(?![\w.])", re.I)


@dataclass(frozen=True, order=True)
class Bin:
    """One part of the breath. 0% is full inhalation, and exhalation is near 50%."""

    percent: float
    label: str


@dataclass(frozen=True)
class Blend:
    """An average or an intensity projection over the breath."""


@dataclass(frozen=True)
class Numbered:
    """A phase by its number. Only the other numbers show where the counting begins."""

    index: float
    count: float

    def among(self, indices: set[float]) -> Bin | None:
        if len(indices) == self.count:
            return phase_at(100 * sorted(indices).index(self.index) / self.count)
        place = self.index if 0 in indices and self.count not in indices else self.index - 1
        return phase_at(100 * place / self.count) if place >= 0 and max(indices) <= self.count else None


def breathing_of(image: Dataset) -> Bin | Blend | Numbered | None:
    descriptions = [text(image, "SeriesDescription"), text(image, "ImageComments")]
    if _BLEND_WORD.search(descriptions[0]):
        return Blend()
    for holder in (image, *items(image, "RespiratorySynchronizationSequence")):
        if (percent := number(holder, "NominalPercentageOfRespiratoryPhase")) is not None:
            return phase_at(percent)
    for description in descriptions:
        if _BLEND_WORD.search(description):
            return Blend()
        if found := bin_in(description):
            return found
    index, count = number(image, "TemporalPositionIdentifier"), number(image, "NumberOfTemporalPositions")
    if index is not None and count and count > 1:
        return Numbered(index, count)
    if any(map(_RANGE.search, descriptions)) or _BLEND_WORD.search(text(image, "ImageType")):
        return Blend()
    unsigned = _NO_SIGN.search(descriptions[0])
    return phase_at(float(unsigned[1])) if unsigned else None


def bin_in(description: str) -> Bin | None:
    """The one percentage that a text gives, if it gives one."""
    description = _PERCENT_IN_WORDS.sub("%", description)
    if target := _TARGET_PHASE.search(description):  # followed by the range of phases that were accepted
        return phase_at(_value(target[1]))
    description = _RANGE.sub("", _NOT_BREATHING.sub("", description))
    found = _PERCENT.findall(_DIRECTION_FIRST.sub(r"\2% \1 ", description))
    if len(found) != 1 or (percent := _value(found[0][0])) > 100:
        return None
    if direction := found[0][1].capitalize():  # a depth of breath, on the way in or out
        return Bin(50 + percent / 2 if direction == "In" else 50 - percent / 2, f"{percent:g}% {direction}")
    return phase_at(percent)


def named_bin(name: str) -> Bin:
    """The phase that the user means."""
    if found := bin_in(name if "%" in name else re.sub(_NUMBER, r"\1%", name, count=1)):
        return found
    raise InputError(f'"{name}" is not a phase. Give a percentage as `tidaltrack inspect` lists it: --phase 50.')


def _value(digits: str) -> float:
    return float(digits.replace(",", "."))


def phase_at(percent: float) -> Bin:
    return Bin(round(percent, 2), f"{round(percent, 2):g}%")

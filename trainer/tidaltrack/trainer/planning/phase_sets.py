"""Read the phases that only a study's descriptions together show, and notice a 4D-CT whose phases stay unknown."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.phases import Bin, Blend, Numbered, bin_in, named_bin, phase_at

_NUMBER = re.compile(r"(\d+(?:[.,]\d+)?)")
_OF_A_4D_CT = re.compile(r"4-?d|phas|resp|gat(ed|ing)|(?<![a-z])(ph|bin|t|p)[ _=]?\d", re.I)
_COUNT = re.compile(r"\d\s*(?:of|/)\s*(\d+)", re.I)
_DEPTH = re.compile(r"(?<![a-z])(?:(in|ex)[ _]*(\d+)|(\d+)[ _]*(in|ex))(?![a-z\d.])", re.I)
_ENDS = {
    0: re.compile(r"(?<![a-z])(insp|inhal|eo?i\b)", re.I),
    50: re.compile(r"(?<![a-z])(exp(ir|\b)|exhal|eo?e\b)", re.I),
}
_FEWEST, _FEWEST_UNNAMED = 4, 6  # scans of one volume that look like a 4D-CT, with and without a sign in their names


@dataclass(frozen=True)
class Member:
    """One scan of a study."""

    breathing: Bin | Blend | Numbered | None
    description: str
    volume: Hashable = None  # equal for scans with the same voxels
    held: bool = False  # whether it is described as a breath-hold

    @property
    def bin(self) -> Bin | None:
        return self.breathing if isinstance(self.breathing, Bin) else None

    @property
    def unread(self) -> bool:
        return self.breathing is None and not self.held

    @property
    def wording(self) -> str:
        return _NUMBER.sub("#", self.description.casefold())


def read_together(study: Sequence[Member]) -> list[Member]:
    return _ends_in_words(_percentages_with_words(_numbers_without_a_sign(study)))


def check_phases(anchor: Member, phases: Sequence[Member], study: Sequence[Member]) -> None:
    """`phases` are those that would be used with the anchor."""
    if len({_is_depth(each.bin) for each in phases if each.bin}) > 1:
        depth, share = (next(each for each in phases if _is_depth(each.bin) is wanted) for wanted in (True, False))
        raise InputError(
            f'The phase "{depth.description}" is named by the depth of the breath, and "{share.description}" by its '
            "timing, so their order is not known. Keep one 4D-CT in the folder, with all its phases named alike."
        )
    if len(phases) > 1 or anchor.held or isinstance(anchor.breathing, Blend):
        return
    others = [each for each in study if each.unread and each.volume == anchor.volume and each is not anchor]
    alike = [each for each in others if each.wording == anchor.wording or _OF_A_4D_CT.search(each.description)]
    if len(alike) + 1 >= _FEWEST or len(others) + 1 >= _FEWEST_UNNAMED:
        raise InputError(
            f'{len(others) + 1} CT series cover the same volume, such as "{anchor.description}" and '
            f'"{others[0].description}". They look like a 4D-CT, but do not say which phase each is. Put its '
            "percentage in each description, as in T=50%. To use one series alone, move the others out of the folder."
        )


def _numbers_without_a_sign(study: Sequence[Member]) -> list[Member]:
    """Such as T00 to T90, Phase 1 to Phase 10, or In20 and Ex20."""
    read, families = list(study), defaultdict(list)
    for at, each in enumerate(study):
        if "%" not in each.description and not each.held and not isinstance(each.breathing, Blend):
            families[_DEPTH.sub("#", each.description) if _DEPTH.search(each.description) else each.wording].append(at)
    for family in families.values():
        if any(study[at].unread for at in family) and (bins := _bins([study[at].description for at in family])):
            for at, found in zip(family, bins, strict=True):
                read[at] = replace(study[at], breathing=found)
    return read


def _bins(descriptions: list[str]) -> tuple[Bin, ...]:
    depths = [_DEPTH.search(each) for each in descriptions]
    if all(depths):
        bins = [bin_in(f"{each[2] or each[3]}% {each[1] or each[4]}") for each in depths if each]
        return tuple(each for each in bins if each) if all(bins) and len(set(bins)) == len(bins) >= _FEWEST else ()
    numbers = [[float(text.replace(",", ".")) for text in _NUMBER.findall(each)] for each in descriptions]
    readings = {tuple(_percents(np.array(column), descriptions[0])) for column in zip(*numbers, strict=True)} - {()}
    return tuple(map(phase_at, readings.pop())) if len(readings) == 1 else ()


def _percents(values: np.ndarray, description: str) -> list[float]:
    """Empty unless the numbers of one place in the descriptions run as phases do."""
    ordered, cued = np.unique(values), bool(_OF_A_4D_CT.search(description))
    if len(ordered) < max(2, len(values)):
        return []
    steps, many = np.diff(ordered), len(values) >= _FEWEST
    if steps.min() >= 5 and ordered[-1] <= 100:
        whole = ordered[0] == 0 and (many or cued)
        part = cued and len(values) > 2 and not (ordered % 5).any()
        return list(values.tolist()) if whole or part else []
    if many and ordered[0] == 0 and ordered[-1] < 1:
        return list((100 * values).tolist())
    count = int(stated[1]) if (stated := _COUNT.search(description)) else len(values)
    if cued and (many or stated) and ordered[0] in (0, 1) and (steps == 1).all() and count >= len(values):
        return list((100 * (values - ordered[0]) / count).tolist())
    return []


def _percentages_with_words(study: list[Member]) -> list[Member]:
    """ "50% Exhale" is a depth of breath among other depths. Among plain percentages, it only says where 50% falls."""
    depths = {each.bin for each in study if each.bin and _is_depth(each.bin)}
    as_written = {depth: named_bin(depth.label.split()[0]) for depth in depths}
    plain = {each.bin for each in study if each.bin} - depths
    fits = all(
        0 < found.percent <= 70 if depth.label.endswith("Ex") else not 0 < found.percent < 50
        for depth, found in as_written.items()
    )
    # A scanner that sorts by depth writes In and Ex, and has more than one bin.
    alone = len(depths) == 1 and any("hal" in each.description.casefold() for each in study if each.bin in depths)
    both_ends = {"0% In", "50% Ex"} <= {depth.label for depth in depths}
    if fits and (plain or alone or both_ends) and len(set(as_written.values())) == len(depths):
        return [replace(each, breathing=as_written[each.bin]) if each.bin in as_written else each for each in study]
    return study


def _ends_in_words(study: list[Member]) -> list[Member]:
    """Such as "4D max inhale", if no other scan is that phase."""
    read, taken = list(study), {each.bin.percent for each in study if each.bin}
    named = {
        percent: [at for at, each in enumerate(study) if each.unread and words.search(each.description)]
        for percent, words in _ENDS.items()
    }
    ends = {percent: found[0] for percent, found in named.items() if len(found) == 1 and percent not in taken}
    for percent, at in ends.items():
        same_volume = [each for each in study if each.volume == study[at].volume and each is not study[at]]
        beside_phases = any(each.bin and not _is_depth(each.bin) for each in same_volume)
        pair = len(set(ends.values())) == 2 and _OF_A_4D_CT.search(study[at].description)
        if beside_phases or pair:
            read[at] = replace(study[at], breathing=phase_at(percent))
    return read


def _is_depth(found: Bin | None) -> bool:
    return found is not None and not found.label.endswith("%")

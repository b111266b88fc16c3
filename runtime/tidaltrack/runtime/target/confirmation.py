"""Track confirmation: what is found after a gap, a refusal or a restart, or is only weakly seen, must prove itself.

It does that by moving as the tumour has, or by lying where the markers expect the tumour. Time alone proves nothing.
"""

import math
from collections.abc import Callable, Iterable, Mapping

from tidaltrack.protocol.holds import Hold
from tidaltrack.runtime.inputs.markers import MarkerSignal
from tidaltrack.runtime.target.rays import Ray, cross
from tidaltrack.runtime.target.view_motion import BREATH_S, Sample, ViewMotion

LOST_S = 1.0  # after this long unseen, the tumour may be anywhere in its breath


class Confirmation:
    def __init__(self, views: Iterable[str], earlier: "Confirmation | None" = None) -> None:
        self._views: dict[str, ViewMotion] = {n: ViewMotion(earlier._views[n] if earlier else None) for n in views}
        self._proved_s = -math.inf  # when a sighting that needed no more proof was last believed
        self._tentative = False  # whether it was lost, and has not moved since
        self._found_s = -math.inf  # when it last became so
        self.unseen_mm = 0.0  # by which the tumour may have just left the latest sightings behind
        self._unlearned: tuple[Mapping[str, Sample], MarkerSignal, float, bool] | None = None

    def doubts(
        self, time_s: float, views: Iterable[str], sure: list[Ray], expects: Callable[[], bool | None], life_s: float
    ) -> tuple[dict[str, Hold | None], bool]:
        """The views whose sightings are set aside, with the fault or as merely weak, and whether the rest are proved.

        The `sure` rays are from images that would be believed alone. `expects` gives None without markers.
        """
        self.catch_up()
        seeing, unproved_s = {name: self._views[name] for name in views}, time_s - self._proved_s
        gap_s = max(LOST_S, life_s)
        testable = any(each.usual_mm for each in seeing.values())
        confirmed = not testable or any(each.moving(time_s, gap_s) for each in seeing.values())
        self._found_s = self._found_s if self._tentative else time_s
        tentative = self._tentative = not confirmed and (self._tentative or unproved_s > gap_s)
        if confirmed or (sure and not tentative):
            believed = proved = True
        elif (expected := expects()) is not None:
            believed = proved = expected
        elif tentative:  # two sure views confirm each other after a gap, but a new target may be two held pictures
            believed = proved = cross(sure) and unproved_s < math.inf
        else:
            proved = all(each.faint for each in seeing.values())
            believed = proved or unproved_s <= life_s
        doubt = Hold.UNCONFIRMED if tentative else None
        return {name: each.fault or doubt for name, each in seeing.items() if each.fault or not believed}, proved

    def add(self, samples: Mapping[str, Sample], markers: MarkerSignal, life_s: float, believed: bool) -> None:
        """Every sighting of an exposure. They are judged in `catch_up`, so that no decision waits for that."""
        self._unlearned = samples, markers, max(LOST_S, life_s), believed
        self.unseen_mm = max(self._views[name].unseen_mm(sample, markers) for name, sample in samples.items())
        if believed:
            self._proved_s = max(self._proved_s, *(each.time_s for each in samples.values()))

    def catch_up(self) -> None:
        if self._unlearned:
            (samples, markers, gap_s, believed), self._unlearned = self._unlearned, None
            for name, sample in samples.items():
                self._views[name].add(sample, markers, gap_s, believed)

    def seen_since_s(self, time_s: float) -> float:
        """The wait for a sighting to move is not time unseen, unless it lasted longer than a rest between breaths."""
        return max(self._found_s, time_s - BREATH_S / 2)

    def live(self, views: Iterable[str]) -> bool:
        return all(self._views[name].live for name in views)

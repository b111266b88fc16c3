"""Keep track of when depth was last seen: by views that cross, or by a gantry that has turned."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from tidaltrack.runtime.target.rays import Ray, cross

# Over a shorter turn, a patient who slides across the ray cannot be told from one who lies deeper along it.
FIRST_TURN_DEG = 70.0
# A patient may shift while unseen. Where the gantry has turned meanwhile, the angles that showed it have gone by.
UNSEEN_TURNING_S, UNSEEN_S = 3.5, 7.0


@dataclass(frozen=True)
class Parallax:
    renewed_s: float = -math.inf
    rays: tuple[Ray, ...] = ()  # each crosses the one before. Once depth is known, only the latest is kept
    known: bool = False  # whether there has been stereo, or a first turn

    def update(self, time_s: float, rays: Sequence[Ray]) -> Self:
        """`rays` are those of the views that see the tumour together."""
        if self.rays and not cross([self.rays[-1], *rays]):
            return self
        known = self.known or cross(rays) or cross([*self.rays, *rays], FIRST_TURN_DEG)
        earlier = () if known else (each for each in self.rays if cross([each, rays[0]]))
        return type(self)(max(self.renewed_s, time_s), (*earlier, rays[0]), known)


def depth_is_lost(unseen_s: float, before: Ray, rays: Sequence[Ray]) -> bool:
    """After a gap between the ray `before` and these."""
    return unseen_s > UNSEEN_TURNING_S and not cross(rays) and (unseen_s > UNSEEN_S or cross([before, *rays]))

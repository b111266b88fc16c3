"""When each view has sent its frames, and so how long an image counts as evidence."""

import math
import statistics
from collections import deque
from collections.abc import Iterable
from itertools import pairwise

from tidaltrack.runtime.inputs.events import Frame
from tidaltrack.runtime.settings import Settings

OVERDUE = 1.5  # of the usual interval between images


def image_life_s(settings: Settings, usual_s: float) -> float:
    """An imager that slows down by itself is failing, so only a declared interval makes an image last longer."""
    overdue_s = min(OVERDUE * min(usual_s, settings.image_interval_s or 0.0), settings.limits.between_images_s)
    return max(settings.limits.image_age_s, overdue_s)


class Imagers:
    def __init__(self, views: Iterable[str], settings: Settings) -> None:
        self._settings = settings
        self._exposed_s = {view: deque([-math.inf], maxlen=4) for view in views}
        self.latest_s = self.arrived_s = -math.inf  # the latest exposure, and when the last one came
        self.life_s = settings.limits.image_age_s  # until the next image is overdue; longer only if imaging is sparse

    def add(self, time_s: float, arrived_s: float, frames: Iterable[Frame]) -> list[Frame]:
        """Those of the frames that are later than their view's last."""
        new = [frame for frame in frames if time_s > self._exposed_s[frame.view][-1]]
        for frame in new:
            self._exposed_s[frame.view].append(time_s)
            self.arrived_s = arrived_s
        times_s = max(self._exposed_s.values(), key=lambda each: each[-1])
        usual_s = statistics.median_low([b - a for a, b in pairwise(times_s) if math.isfinite(a)] or [0.0])
        self.latest_s, self.life_s = times_s[-1], image_life_s(self._settings, usual_s)
        return new

"""The one place that says how long an image counts as evidence."""

import math

from tidaltrack.runtime.settings import Settings

OVERDUE = 1.5  # of the usual interval between images
FAULT_LIFETIME_S = 2.5  # after this, a view that has stopped sending is merely absent
TOGETHER_S = 0.15  # views that take turns this quickly show depth as if they were simultaneous


class Freshness:
    def __init__(self, settings: Settings) -> None:
        self._limits, self._latency_s = settings.limits, settings.latency_ms / 1000
        self._declared_s = settings.image_interval_s or 0.0
        self.interval_s = 0.0  # the usual time between the frames of the view that sent last
        self.restart()

    def restart(self) -> None:
        self.seen_s = -math.inf  # the exposure of the latest accepted ray
        self.delay_s = 0.0  # how late that exposure arrived
        self.anchored_s = -math.inf  # of the latest that can renew depth: it crossed another, or is from the gantry
        self.turned_s = -math.inf  # of the latest that did: it crossed another, or the gantry's earlier ones

    def accept(self, time_s: float, arrived_s: float, anchored: bool, turned: bool) -> None:
        if time_s >= self.seen_s:
            self.seen_s, self.delay_s = time_s, arrived_s - time_s
        if anchored:
            self.anchored_s = max(self.anchored_s, time_s)
        if turned:
            self.turned_s = max(self.turned_s, time_s)

    @property
    def late_s(self) -> float:
        """How much later than its delays allow for the beam will act on the latest exposure."""
        return max(0.0, self.delay_s - self._latency_s)

    def delays_from_s(self, arrived_s: float) -> float:
        """The delays count from an exposure, so a decision made now stands for one that would arrive now, on time."""
        return arrived_s - min(self.delay_s, self._latency_s)

    @property
    def sparse(self) -> bool:
        return self._life_s > self._limits.image_age_s

    def recent(self, time_s: float, now_s: float) -> bool:
        """Whether an image of this time needs no markers to stand in for it."""
        return now_s - time_s <= self._limits.image_age_s

    def current(self, time_s: float, now_s: float) -> bool:
        """Whether the image after one of this time is not yet overdue."""
        return now_s - time_s <= self._life_s

    def stale(self, now_s: float, markers_move: bool) -> bool:
        counts = self.current if markers_move else self.recent
        return not (counts(self.seen_s, now_s) and self.recent(0.0, self.delay_s))

    def depth_expired(self, time_s: float) -> bool:
        limits = self._limits
        return not (time_s - self.anchored_s <= limits.one_view_s and time_s - self.turned_s <= self._unwatched_s)

    def forgotten(self, time_s: float) -> bool:
        """Whether the tumour has gone unseen for so long that the patient may have shifted."""
        return self._unwatched_s < time_s - self.seen_s < math.inf

    @property
    def _unwatched_s(self) -> float:
        return max(self._limits.standing_s, self._limits.one_view_s)

    def together(self, time_s: float, other_s: float) -> bool:
        return abs(time_s - other_s) <= TOGETHER_S

    def fault_stands(self, time_s: float, now_s: float) -> bool:
        return now_s - time_s <= FAULT_LIFETIME_S

    @property
    def _life_s(self) -> float:
        """An imager that slows down by itself is failing, so only a declared interval makes an image last longer."""
        overdue_s = OVERDUE * min(self.interval_s, self._declared_s)
        return max(self._limits.image_age_s, min(overdue_s, self._limits.between_images_s))

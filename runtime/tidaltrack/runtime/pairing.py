"""Gather the frames that were taken together into one exposure."""

from dataclasses import dataclass

from tidaltrack.runtime.events import Frame, MarkerSample, Notice, Tick

SAME_EXPOSURE_NS = 2_000_000
WAIT_NS = 15_000_000
MAX_WAITING = 64  # bounds the wait even if timestamps stand still


@dataclass(frozen=True)
class Exposure:
    frames: list[Frame]  # at most one of each view

    @property
    def time_ns(self) -> int:
        return self.frames[0].time_ns


Step = Exposure | MarkerSample | Notice


class Pairing:
    """Events that come while a partner is awaited queue behind the exposure, so that they cannot alter its answer."""

    def __init__(self, view_count: int) -> None:
        self._view_count = view_count
        self._frames: list[Frame] = []
        self._waiting: list[Step] = []

    def add(self, event: Frame | MarkerSample | Notice) -> list[Step]:
        if isinstance(event, Frame):
            steps = [] if self._joins(event) else self.flush()
            self._frames.append(event)
            return steps + self.flush() if len(self._frames) == self._view_count else steps
        self._waiting.append(event)
        return [] if self._can_wait(event) else self.flush()

    def flush(self) -> list[Step]:
        steps = [Exposure(self._frames), *self._waiting] if self._frames else self._waiting
        self._frames, self._waiting = [], []
        return steps

    def _joins(self, frame: Frame) -> bool:
        return all(
            frame.view != other.view and abs(frame.time_ns - other.time_ns) <= SAME_EXPOSURE_NS
            for other in self._frames
        )

    def _can_wait(self, event: MarkerSample | Notice) -> bool:
        if not self._frames or not isinstance(event, MarkerSample | Tick) or len(self._waiting) >= MAX_WAITING:
            return False
        return abs(event.time_ns - self._frames[0].time_ns) < WAIT_NS

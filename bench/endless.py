"""A session that never ends, for the daemon's benchmarks: the start of a real one, played forwards and backwards.

A gantry turns to and fro with it.
"""

import argparse
import time
from collections.abc import Iterator
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from tidaltrack.protocol.connection import Feed, Sender
from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.messages import Pixels, Published
from tidaltrack.protocol.store import open_bundle
from tidaltrack.workbench.files.session import WholeFrame, open_session

LOOP_NS = 30 * 10**9
MARKER_NS = 40_000_000


def session_options(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("--frames", action="append", required=True, metavar="VIEW=PATH")
    parser.add_argument("--frame-times", action="append", default=[])
    parser.add_argument("--markers", action="append", default=[])
    return parser


class Endless:
    def __init__(self, options: argparse.Namespace) -> None:
        self.bundle = open_bundle(options.bundle)
        tracking = self.bundle.manifest.tracking
        session = open_session(options.frames, options.frame_times, options.markers, tracking=tracking)
        self._views = tracking.views
        self._whole: dict[str, Pixels] = {}
        self._areas: dict[str, dict[int, tuple[Pixels, Pose]]] = {view: {} for view in session.views}
        self._markers: dict[int, dict[str, float]] = {}
        for event in takewhile(lambda event: event.time_ns < LOOP_NS, session.events(0)):
            if isinstance(event, WholeFrame):
                self._whole[event.view] = np.array(event.pixels, np.uint16)
                area = np.array(event.pixels[self._views[event.view].area_at(event.pose).window])
                self._areas[event.view][event.time_ns] = area, event.pose
            else:
                self._markers[event.time_ns] = event.values
        times_ns = list(next(iter(self._areas.values())))
        self._span_ns, self.per_s = times_ns[-1], 1e9 * (len(times_ns) - 1) / (times_ns[-1] - times_ns[0])
        self.poses: dict[str, Pose] = {}  # of the latest frames
        self._rng = np.random.default_rng(0)

    def frames(self, elapsed_ns: int) -> dict[str, Pixels]:
        """Whole frames, good until the next call. Some columns have fresh noise, or they would count as frozen."""
        for view, areas in self._areas.items():
            pixels, self.poses[view] = areas[self._nearest(areas, elapsed_ns)]
            area = self._whole[view][self._views[view].area_at(self.poses[view]).window]
            area[:] = pixels
            area[:, ::16] ^= self._rng.integers(0, 4, (len(area), 1), np.uint16)
        return self._whole

    def markers(self, elapsed_ns: int) -> dict[str, float]:
        return self._markers[self._nearest(self._markers, elapsed_ns)] if self._markers else {}

    def _nearest(self, times: dict, elapsed_ns: int) -> int:
        at_ns = self._span_ns - abs(elapsed_ns % (2 * self._span_ns) - self._span_ns)
        return min(times, key=lambda time_ns: abs(time_ns - at_ns))


class Player:
    """Sends an endless session at a fixed rate, and times the answers."""

    def __init__(self, endless: Endless, sender: Sender, feed: Feed) -> None:
        self._endless, self._sender, self._feed = endless, sender, feed
        sender.wait_until_ready(30)
        feed.receive(30)
        self._start_ns = self._due_ns = self._marker_ns = time.time_ns()
        self.count_afresh()

    def count_afresh(self) -> None:
        self.latencies_ms: list[float] = []
        self.sent = self.with_forecast = 0
        self._counted_from_ns = time.time_ns()

    def exposures(self, per_s: float, seconds: float) -> Iterator[dict[str, Pixels]]:
        """Yields each exposure's frames half a period after they were sent."""
        first_ns = self._due_ns
        for number in takewhile(lambda number: number < per_s * seconds, count()):
            due_ns = self._due_ns = first_ns + round((number + 1) * 1e9 / per_s)
            frames = self._endless.frames(due_ns - self._start_ns)
            self._wait(due_ns)
            exposure_ns = time.time_ns()
            for view, pixels in frames.items():
                pose = self._endless.poses[view]
                self._sender.send_frame(view, pixels, exposure_ns, pose.gantry_deg, pose.isocentre_px)
            self.sent += 1
            # When this process has stalled it catches up, but frames that are too close would be one exposure.
            self._wait(max(due_ns, exposure_ns) + round(0.5e9 / per_s))
            yield frames
        self._wait(time.time_ns() + 200_000_000)

    def _wait(self, until_ns: int) -> None:
        while True:
            now_ns = time.time_ns()
            if now_ns >= self._marker_ns:
                if values := self._endless.markers(self._marker_ns - self._start_ns):
                    self._sender.send_markers(values, self._marker_ns)
                self._marker_ns += MARKER_NS
            wait_s = (min(until_ns, self._marker_ns) - now_ns) / 1e9
            published = self._feed.receive(max(wait_s, 0.001) if now_ns < until_ns else 0)
            if isinstance(published, Published) and (published.decision.exposure_ns or 0) >= self._counted_from_ns:
                self.latencies_ms.append((time.time_ns() - published.decision.exposure_ns) / 1e6)
                self.with_forecast += published.decision.predicted_mm is not None
            if published is None and now_ns >= until_ns:
                return

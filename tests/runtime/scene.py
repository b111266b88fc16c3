"""Sessions for the core without images: each frame carries the sighting that a perfect reader would make of it."""

import copy
from functools import cache

import numpy as np

from tests.spot import GANTRY_ROOM, IDENTITY, PLANNED_MM, ROOM
from tidaltrack.protocol import manifest as m
from tidaltrack.protocol.decision import Sighting
from tidaltrack.protocol.geometry import AS_DESCRIBED, Pose
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.runtime.inputs.events import Frame, MarkerSample, Tick
from tidaltrack.runtime.settings import Settings
from tidaltrack.runtime.tracker import Tracker

START_NS = 1_800_000_000 * 10**9
WARM_S = 12  # an end of exhalation; the tumour is in the window from 0.8 s before to 0.8 s after
SET_UP_S = 32  # likewise
SPARSE = Settings(image_interval_s=1.0)


def ns(time_s):
    return START_NS + round(time_s * 1e9)


def seconds(decision):
    return (decision.time_ns - START_NS) / 1e9


def depth(time_s):
    return np.sin(np.pi * time_s / 4) ** 4


def breathing(time_s):
    return np.add(PLANNED_MM, np.array([1.0, -10, 3]) * depth(time_s))


def shallow(time_s):
    """Always well inside the window, so that only a fault can hold the beam."""
    return np.add(PLANNED_MM, np.array([0.2, -1.2, 0.3]) * depth(time_s))


def new_tracker(
    settings=None, room=ROOM, forecaster=None, verdict=None, rehearsal=None, identity=IDENTITY, state=None, **tracking
):
    settings = settings or Settings()
    area, verdict = m.SearchArea(0, 0, 1, (8, 8)), verdict or m.Verdict(True, 1.0, 0.1, 0.2, 0.0)
    views = {name: m.TrainedView(view, area, verdict) for name, view in room.items()}
    tracking = m.Tracking(identity, PLANNED_MM, "default", views, **tracking)
    return Tracker(
        tracking, _read_frames, forecaster or Forecaster(settings.lead_ms / 1000), settings, rehearsal, state
    )


def warm_tracker(path=shallow, with_markers=False, sparse=False):
    """A tracker that has followed `path` until WARM_S."""
    return copy.deepcopy(_warm_tracker(path, with_markers, sparse))


def sighted(time_s, name, point_mm, room=ROOM, pose=AS_DESCRIBED, error_mm=0.08):
    noise_mm = np.random.default_rng([ns(time_s), ord(name[0])]).normal(0, error_mm, 2)
    u, v = room[name].posed(pose).pixel_from_room(point_mm) + noise_mm / room[name].mm_per_px
    return Frame(ns(time_s), name, Sighting(pixel=(float(u), float(v)), confidence=0.99), pose)


def turning(time_s):
    return 6 * time_s


def arc(start_s, end_s, path=breathing, gantry_deg=turning, rate_hz=7, room=GANTRY_ROOM, error_mm=0.2):
    """Frames of every view in a room with a gantry."""
    poses = [(at_s, Pose(float(gantry_deg(at_s) % 360))) for at_s in _times(start_s, end_s, rate_hz)]
    return [sighted(at_s, name, path(at_s), room, pose, error_mm) for at_s, pose in poses for name in room]


def set_up_tracker():
    """A tracker that has followed `breathing` on a turning gantry until SET_UP_S."""
    return copy.deepcopy(_set_up_tracker())


def frames(start_s, end_s, path=shallow, views="ab", rate_hz=15, room=ROOM):
    return [sighted(at_s, name, path(at_s), room) for at_s in _times(start_s, end_s, rate_hz) for name in views]


def faulty(start_s, end_s, fault, views="ab"):
    return [Frame(ns(at_s), name, Sighting(fault=fault)) for at_s in _times(start_s, end_s, 15) for name in views]


def markers(start_s, end_s, chest=depth, noise=0.02, digits=6):
    def value(at_s):
        return round(float(40 + 6 * chest(at_s) + np.random.default_rng(ns(at_s)).normal(0, noise)), digits)

    return [MarkerSample(ns(at_s), {"chest": value(at_s)}) for at_s in _times(start_s, end_s, 25)]


def ticks(start_s, end_s):
    return [Tick(ns(at_s)) for at_s in _times(start_s + 0.021, end_s, 20)]


def play(tracker, *streams):
    """The decisions for these streams, merged in time order."""
    events = sorted((event for stream in streams for event in stream), key=lambda event: event.time_ns)
    return feed(tracker, events)


def feed(tracker, events):
    return [decision for event in events for decision in tracker.handle(event)] + tracker.finish()


def between(decisions, start_s, end_s):
    chosen = [decision for decision in decisions if start_s - 1e-6 <= seconds(decision) < end_s - 1e-6]
    assert chosen
    return chosen


def held_for(reason, decisions):
    return all(not decision.gate and reason in decision.reasons for decision in decisions)


def all_open(decisions):
    return all(decision.gate and not decision.reasons for decision in decisions)


def errors_mm(decisions, path):
    return np.array([np.linalg.norm(decision.position_mm - path(seconds(decision))) for decision in decisions])


def worst_error_mm(decisions, path):
    return errors_mm(decisions, path).max()


def _read_frames(frames):
    return {frame.view: frame.pixels for frame in frames}


def _times(start_s, end_s, rate_hz):
    return start_s + np.arange(np.ceil((end_s - start_s) * rate_hz - 1e-6)) / rate_hz


@cache
def _set_up_tracker():
    tracker = new_tracker(room=GANTRY_ROOM)
    assert play(tracker, arc(0, SET_UP_S))[-1].gate
    return tracker


@cache
def _warm_tracker(path, with_markers, sparse):
    tracker = new_tracker(SPARSE if sparse else None)
    assert play(tracker, frames(0, WARM_S, path), markers(0, WARM_S) if with_markers else [])[-1].gate
    return tracker

"""One patient's session: a tracker, the events that wait for it, and its recording."""

import logging
import os
import secrets
import time
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np

from tidaltrack.protocol import messages as m
from tidaltrack.protocol.decision import Decision, Hold
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.daemon.inbox import Inbox
from tidaltrack.runtime.daemon.readiness import check_room, lacking, lacking_words, with_rooms_doses
from tidaltrack.runtime.inputs.events import Arrival, DroppedFrame, Frame
from tidaltrack.runtime.recording.items import Closing, Item, Opening
from tidaltrack.runtime.recording.recorder import Recorder
from tidaltrack.runtime.settings import Settings
from tidaltrack.runtime.tracker import open_tracker

log = logging.getLogger(__name__)


class Session:
    """Opening and closing one are slow, so the loop leaves both to another thread."""

    def __init__(self, folder: Path, settings: Settings, bundle_id: str | None = None, replay: bool = False) -> None:
        self.bundle = open_bundle(folder)
        if bundle_id not in (None, self.bundle.id):
            raise InputError(f"{folder} has changed since it was loaded. Load it again with `tidaltrack load`.")
        check_room(self.bundle, settings)
        self.dry_run = (Hold.REPLAY,) if replay else lacking(settings)  # why no beam is permitted, whatever is tracked
        tracking = self.bundle.manifest.tracking
        self.settings = settings = settings.for_patient(tracking)
        self._tracker = open_tracker(self.bundle, settings)
        self._unrecorded: list[Item] = []
        self.inbox = Inbox(set(tracking.views))
        self.in_use = False  # whether live input has come
        self.following = False  # whether the last beam that came on follows the tumour
        self.wanted_live = False  # whether a live frame has come to a replay
        opening = Opening(
            tidaltrack=version("tidaltrack"),
            session=f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}",
            bundle=self.bundle.id,
            tracking=with_rooms_doses(tracking, settings),
            settings=settings,
            replay=replay,
        )
        self.loaded = opening.loaded()
        log.info("Session %s began, with bundle %s.", self.loaded.session, self.bundle.id)
        self.recorder = None if settings.daemon.record == "nothing" else _start_recording(opening)

    @property
    def recording(self) -> m.Recording:
        if self.recorder is None:
            return m.Recording.OFF
        return m.Recording.FAILED if self.recorder.failure else m.Recording.ON

    @property
    def problem(self) -> str:
        problems = [self.recorder and self.recorder.failure, not self.loaded.replay and lacking_words(self.settings)]
        return " ".join(each for each in problems if each)

    def search_area(self, frame: Frame) -> m.Pixels:
        """Frames stay whole, in the message that brought them, until the tracker reads this part."""
        return frame.pixels[self.loaded.views[frame.view].area_at(frame.pose).window]

    @property
    def due_ns(self) -> int | None:
        return self._tracker.due_ns

    def handle(self, event: Arrival) -> list[Decision]:
        if isinstance(event, Frame):
            event = replace(event, late_ns=max(1, time.time_ns() - event.time_ns))  # 0 would mark it as from a file
        self.record(event)
        if isinstance(event, m.Beam) and event.on:
            self.following = event.following
        if isinstance(event, DroppedFrame):
            return []
        if isinstance(event, m.Beam) and lacking(self.settings):
            return []  # that beam never followed this gate, so it says nothing of the delays
        return self._tracker.handle(
            replace(event, pixels=self.search_area(event)) if isinstance(event, Frame) else event
        )

    def record(self, item: Item) -> None:
        self._unrecorded.append(item)

    def catch_up(self) -> list[Frame]:
        """Do what can wait until the decisions are out. Returns the frames that have come since the last call."""
        self._tracker.use_spare_time()
        items, self._unrecorded = self._unrecorded, []
        if self.recorder:
            for item in items:
                if isinstance(item, Frame) and self.settings.daemon.record == "search-areas":
                    item = replace(item, pixels=np.array(self.search_area(item)))  # a copy, which frees its message
                self.recorder.add(item)
        return [item for item in items if isinstance(item, Frame)]

    def close(self, counters: m.Counters, for_replay: bool = False) -> None:
        """A session that only waited for a replay to take its place leaves no recording."""
        self.record(Closing(counters=counters))
        self.catch_up()
        if self.recorder:
            self.recorder.close()
            if for_replay and not (self.in_use or self.loaded.replay or self.recorder.failure):
                self.recorder.path.unlink(missing_ok=True)
        self._tracker.close()
        log.info("Session %s ended after %d frames.", self.loaded.session, counters.frames)


def _start_recording(opening: Opening) -> Recorder:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    folder = Path(opening.settings.daemon.recordings or state / "tidaltrack/recordings")
    path = folder / f"{opening.session}.mcap"
    log.info("Recording to %s", path)
    return Recorder(path, opening)

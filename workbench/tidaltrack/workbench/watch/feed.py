"""Send each watched folder's new frames to one session of a daemon."""

import re
import select
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from datetime import datetime
from functools import partial
from pathlib import Path

from tidaltrack.protocol.connection import Daemon, Feed, Sender
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.messages import Loaded
from tidaltrack.workbench.files.machine import BeamSwitches, CouchMoves
from tidaltrack.workbench.files.poses import ANGLE_CHOICES, geometry_files
from tidaltrack.workbench.files.session import WholeFrame
from tidaltrack.workbench.live import Listener, Sent, send
from tidaltrack.workbench.watch.folder import Folder
from tidaltrack.workbench.watch.grabbed import Grabber, Reader, UnreadableError, check_fresh

MAX_DELAY_MS = 450  # the daemon refuses a frame that is half a second old
MIN_RATE, MAX_RATE = 0.1, 60
IDLE_S = 0.05
REPEAT_S = 5.0


class Log:
    """Counts the files, and says each kind of thing without flooding the screen."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.sent, self.skipped = Counter[str](), Counter[str]()
        self.say, self._said_s = say, dict[str, float]()

    def skip(self, view: str, born_ns: int, why: str) -> None:
        self.skipped[view] += 1
        if self._is_due(view, why, REPEAT_S):
            made = datetime.fromtimestamp(born_ns / 1e9).isoformat(" ", "milliseconds")
            self.say(f"View {view}: passed over the file made at {made} ({self.skipped[view]} so far). {why}")

    def note(self, view: str, note: str) -> None:
        if self._is_due(view, note, float("inf")):
            self.say(f"View {view}: {note}")

    def _is_due(self, view: str, text: str, every_s: float) -> bool:
        kind = view + re.sub(r"[-\d.]+", "", text)
        if due := kind not in self._said_s or time.monotonic() - self._said_s[kind] >= every_s:
            self._said_s[kind] = time.monotonic()
        return due


class Outbox:
    """Sends each frame after what its file says of the couch and the beam."""

    def __init__(self, sender: Sender, following: bool) -> None:
        self._sender, self._moves, self._switches = sender, CouchMoves(), BeamSwitches(following)
        self._unsent = deque[Sent]()

    def send(self, frame: WholeFrame) -> bool:
        self._unsent += self._moves.before(frame.view, frame.time_ns, frame.machine)
        self._unsent += self._switches.before(frame.time_ns, frame.machine)
        return self._flush() and send(self._sender, frame)

    def idle(self) -> None:
        self._unsent += self._switches.lapsed(time.time_ns())
        self._flush()

    def close(self) -> None:
        self._unsent += self._switches.end()
        self._flush()

    def _flush(self) -> bool:
        while self._unsent and send(self._sender, self._unsent[0]):
            self._unsent.popleft()
        return not self._unsent


def feed(
    paths: Mapping[str, Path], grabber: Grabber, daemon: Daemon, loaded: Loaded, log: Log
) -> Iterator[list[WholeFrame]]:
    """Yields what each round sent, for as long as the session lasts: the next one could be another patient's."""
    _check(paths, grabber, loaded)
    if loaded.replay:  # the first live frame would end that session, and this watch with it
        loaded = daemon.restart().loaded or loaded
    with ExitStack() as stack:
        sender = stack.enter_context(Sender(daemon))
        listener = Listener(stack.enter_context(Feed(daemon)), daemon, loaded.session, "while it was fed")
        while not (sender.wait_until_ready(0) and listener.sent_ns):
            listener.hear(0.01)
        outbox = stack.enter_context(closing(Outbox(sender, grabber.following)))
        folders, readers = {}, {view: Reader(view, loaded, grabber) for view in paths}
        for view, path in paths.items():
            folders[view] = Folder(path.absolute(), grabber.pattern, partial(log.skip, view), grabber.frame_rate)
            stack.callback(folders[view].events.close)
        log.say(f"Watching for {', '.join(paths)}, and feeding session {loaded.session} at {daemon}. Ctrl-C stops.")
        while True:
            sent = []
            for view, folder in folders.items():
                frame = _next_frame(view, folder, readers[view], log)
                while listener.hear(0):
                    pass
                if frame and _send(outbox, frame, log):
                    readers[view].remember(frame)
                    sent.append(frame)
            outbox.idle()
            yield sent
            select.select([folder.events for folder in folders.values()], [], [], 0 if sent else IDLE_S)


def _check(paths: Mapping[str, Path], grabber: Grabber, loaded: Loaded) -> None:
    if unknown := paths.keys() - loaded.views.keys():
        raise InputError(f'The bundle has no view "{min(unknown)}". It has: {", ".join(loaded.views)}.')
    if len({path.resolve() for path in paths.values()}) < len(paths):
        raise InputError("--frames gives the same folder for two views. Give each view its own.")
    if not 0 <= grabber.delay_ms <= MAX_DELAY_MS:
        raise InputError(f"Give --delay-ms from 0 to {MAX_DELAY_MS}. A slower grabber cannot gate a beam.")
    if grabber.frame_rate is not None and not MIN_RATE <= grabber.frame_rate <= MAX_RATE:
        raise InputError(f"Give --frame-rate from {MIN_RATE:g} to {MAX_RATE:g} frames a second.")
    geometry_files(grabber.declared, {name: view.geometry for name, view in loaded.views.items()}, paths)
    if grabber.angle_in_name is not None:
        if grabber.gantry_deg is not None:
            raise InputError("Give --angle-in-name or --gantry-deg, not both.")
        if not grabber.declared.angles:
            raise InputError(f"A name does not say which angle it holds. Declare it with --angles: {ANGLE_CHOICES}.")


def _next_frame(view: str, folder: Folder, reader: Reader, log: Log) -> WholeFrame | None:
    while arrival := folder.next_file():
        try:
            frame, notes = reader.read(arrival)
        except UnreadableError as error:
            arrival.problem = str(error)
            continue
        except InputError as error:
            folder.refuse(arrival, str(error))
            continue
        if folder.take(arrival):
            for note in notes:
                log.note(view, note)
            return frame
    return None


def _send(outbox: Outbox, frame: WholeFrame, log: Log) -> bool:
    try:
        check_fresh(frame.time_ns)
        if not outbox.send(frame):
            raise InputError("The daemon is not taking frames. See its log.")
    except InputError as error:
        log.skip(frame.view, frame.time_ns, str(error))
        return False
    log.sent[frame.view] += 1
    log.note(frame.view, f"The first frame was sent, {(time.time_ns() - frame.time_ns) / 1e6:.0f} ms old.")
    return True

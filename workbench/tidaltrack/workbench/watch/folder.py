"""Follow one folder, and say which file is new and finished. It never lists the folder, so its size costs nothing."""

import os
import re
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from inotify_simple import INotify, flags

from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.watch.disk import born_ns, check_local
from tidaltrack.workbench.watch.pace import TICK_S, Pace

# Only formats whose readers notice a file that is cut short. DICOM may have no suffix, or end in its UID.
SUFFIX = re.compile(r"(\.(xim|his|tiff?|png|pgm|npy|dcm|dicom|ima|\d+))?", re.IGNORECASE)
KINDS = "XIM, HIS, DICOM, TIFF, PNG, PGM or NumPy"
BURST_NS = 15_000_000  # files made closer together than this are no imager's: they are a copy or a backlog
TICK_NS = round(TICK_S * 1e9)
GIVE_UP_NS = 2_000_000_000
MAX_UNFINISHED = 1000

_GONE = flags.DELETE_SELF | flags.MOVE_SELF | flags.UNMOUNT
_CHANGED = flags.CREATE | flags.MODIFY | flags.CLOSE_WRITE | flags.MOVED_TO | flags.MOVED_FROM | flags.DELETE
_NAMED = flags.CREATE | flags.MOVED_TO


@dataclass(eq=False)
class Arrival:
    """A file as one event left it. The next event replaces this."""

    path: Path
    identity: tuple[int, int]  # its inode and its creation, which outlast a rename
    begun_ns: int  # when it was created, or first written again
    late_s: float  # behind the imager's pace
    modified_ns: int
    seen_ns: int
    problem: str = ""  # why it could not be read; its writer may yet come back to it


class Folder:
    def __init__(
        self, path: Path, pattern: str, on_skip: Callable[[int, str], None], frame_rate: float | None = None
    ) -> None:
        """`on_skip` takes the time at which a file was made, and why it is passed over."""
        check_local(path)
        self._path, self._pattern, self._on_skip, self._pace = path, pattern, on_skip, Pace(frame_rate)
        self._status = path.stat()
        self.events = INotify()
        self.events.add_watch(path, _CHANGED | _GONE)
        self._waiting: dict[str, Arrival] = {}
        self._unfinished: dict[tuple[int, int], Arrival] = {}  # also those that were renamed, or given up on
        self._writing: set[str] = set()
        self._moved_open = 0  # the cookie of a rename that did not wait for the writer
        self._unwanted: tuple[int, str] | None = None  # the first other file since a frame's: when it came, and why not
        self._taken_ns = time.time_ns()
        self._newest_ns = self._burst_ns = 0

    def next_file(self) -> Arrival | None:
        """The newest that has been closed and not yet tried."""
        self._look()
        if self._unwanted and _long_ago(self._unwanted[0]):
            self._on_skip(*self._unwanted)
            self._unwanted = None
        ready = []
        for name, each in list(self._waiting.items()):
            if name in self._writing or each.problem:
                if _long_ago(each.seen_ns):
                    self._on_skip(self._waiting.pop(name).begun_ns, each.problem or "Its writer did not close it.")
            elif each.begun_ns <= self._taken_ns:
                self.refuse(each, "It is not a new file: it was moved in, or overtaken by a later one.")
            elif each.begun_ns <= self._burst_ns:
                self.refuse(each, "Files came faster than an imager makes them, as in a copy or a backlog.")
            else:
                ready.append(each)
        return max(ready, key=lambda each: each.begun_ns, default=None)

    def take(self, arrival: Arrival) -> bool:
        """After reading a file: whether it stayed as it was meanwhile, and was not the first of a burst."""
        time.sleep(min(max(arrival.begun_ns + BURST_NS + TICK_NS - time.time_ns(), 0), BURST_NS + TICK_NS) / 1e9)
        self._look()
        if self._waiting.get(arrival.path.name) is not arrival or arrival.begun_ns <= self._burst_ns:
            return False
        self._finish(arrival)
        self._taken_ns = arrival.begun_ns
        return True

    def refuse(self, arrival: Arrival, why: str) -> None:
        self._finish(arrival)
        self._on_skip(arrival.begun_ns, why)

    def _finish(self, arrival: Arrival) -> None:
        del self._waiting[arrival.path.name]
        self._unfinished.pop(arrival.identity, None)

    def _look(self) -> None:
        events = self.events.read(0)
        # No event comes when a folder above it is moved, or a link to it is changed.
        if any(event.mask & _GONE for event in events) or not self._is_in_place():
            raise InputError("A watched folder was removed or moved. Make it again, and start watching again.")
        for _, mask, cookie, name in events:
            if mask & flags.Q_OVERFLOW:  # events were lost, so nothing is known about any file
                self._waiting.clear()
                self._writing.clear()
                self._burst_ns = time.time_ns()
            elif not mask & flags.ISDIR:
                self._note(mask, cookie, name)
            elif mask & _NAMED:
                self._on_skip(time.time_ns(), "It is a folder, whose files are not watched. Give the frames' own.")

    def _is_in_place(self) -> bool:
        try:
            return os.path.samestat(self._path.stat(), self._status)
        except OSError:
            return False

    def _note(self, mask: int, cookie: int, name: str) -> None:
        if mask & flags.MOVED_FROM and name in self._writing:
            self._moved_open = cookie
        self._writing.discard(name)
        self._waiting.pop(name, None)
        if mask & flags.MODIFY or (mask & flags.MOVED_TO and cookie == self._moved_open):
            self._writing.add(name)
        if mask & (flags.MOVED_FROM | flags.DELETE):
            return
        path = self._path / name
        try:
            born, status = born_ns(path), path.stat()
        except (OSError, InputError):
            if path.is_symlink():
                self._pass_by("It links to no file that can be read.")
            return
        # A link is made with its content, and nobody closes it.
        if mask & flags.CREATE and not status.st_size:
            self._writing.add(name)
        if name.startswith(".") or not SUFFIX.fullmatch(path.suffix) or not stat.S_ISREG(status.st_mode):
            self._pass_by(f"It is hidden, or not of a kind that is read. Set the grabber to write {KINDS} files.")
        elif not fnmatchcase(name, self._pattern):
            self._pass_by("Its name does not fit --pattern.")
        elif status.st_dev != self._status.st_dev:
            self._pass_by("It links to another disk. Let the grabber write to this one.")
        else:
            self._arrive(path, status, born, rewritten=bool(mask & flags.MODIFY))

    def _pass_by(self, why: str) -> None:
        """Grabbers write other files too, so this is told only if no frame's file follows."""
        self._unwanted = self._unwanted or (time.time_ns(), why)

    def _arrive(self, path: Path, status: os.stat_result, born: int, rewritten: bool) -> None:
        identity, now_ns = (status.st_ino, born), time.time_ns()
        # Programs that copy a file's time often cut it to the second.
        modified_ns = status.st_mtime_ns + (0 if status.st_mtime_ns % 10**9 else 10**9)
        if known := self._unfinished.get(identity):
            arrival = replace(known, path=path, modified_ns=modified_ns, seen_ns=now_ns, problem="")
        else:
            begun_ns = min(status.st_mtime_ns, status.st_ctime_ns) if rewritten else born
            arrival = Arrival(path, identity, begun_ns, self._count(begun_ns), modified_ns, now_ns)
        self._waiting[path.name] = self._unfinished[identity] = arrival
        self._unwanted = None
        if len(self._unfinished) > MAX_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]

    def _count(self, begun_ns: int) -> float:
        """How late a file is that has not been seen before. Each counts, whether or not it is ever read."""
        if begun_ns <= self._taken_ns:
            return 0.0
        if abs(begun_ns - self._newest_ns) < BURST_NS:
            self._burst_ns = max(self._burst_ns, begun_ns, self._newest_ns)
        if begun_ns < self._newest_ns:
            return float("inf")
        self._newest_ns = begun_ns
        return self._pace.late_s(begun_ns / 1e9)


def _long_ago(time_ns: int) -> bool:
    return not 0 <= time.time_ns() - time_ns < GIVE_UP_NS

"""Follow one folder, and say which file is new and finished. It never lists the folder, so its size costs nothing."""

import re
import stat
import time
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from inotify_simple import INotify, flags

from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.watch.disk import born_ns, check_local

# Only formats whose readers notice a file that is cut short. DICOM may have no suffix, or end in its UID.
SUFFIX = re.compile(r"(\.(xim|his|tiff?|png|pgm|npy|dcm|\d+))?", re.IGNORECASE)
CROWDED_NS = 15_000_000  # files made closer together than this are no imager's: they are a copy or a backlog
TICK_NS = 5_000_000  # how far the disk's clock can lag
GIVE_UP_NS = 2_000_000_000

_GONE = flags.DELETE_SELF | flags.MOVE_SELF | flags.UNMOUNT
_CHANGED = flags.CREATE | flags.MODIFY | flags.CLOSE_WRITE | flags.MOVED_TO | flags.MOVED_FROM | flags.DELETE


@dataclass(eq=False)
class Arrival:
    """A file as one event left it. The next event replaces this."""

    path: Path
    inode: int
    born_ns: int
    modified_ns: int
    seen_ns: int
    problem: str = ""  # why it could not be used; its writer may yet come back to it


class Folder:
    def __init__(self, path: Path, pattern: str, on_skip: Callable[[int, str], None]) -> None:
        """`on_skip` takes the time at which a file was made, and why it is passed over."""
        check_local(path)
        self._path, self._pattern, self._on_skip = path, pattern, on_skip
        self.events = INotify()
        self.events.add_watch(path, _CHANGED | _GONE)
        self._waiting: dict[str, Arrival] = {}
        self._writing: set[str] = set()
        self._moved_open = 0  # the cookie of a rename that did not wait for the writer
        self._newest: Arrival | None = None
        self._taken_ns, self._crowded_ns = time.time_ns(), 0

    def next_file(self) -> Arrival | None:
        """The newest that has been closed and not yet tried."""
        self._look()
        ready = []
        for name, each in list(self._waiting.items()):
            stale = not 0 <= time.time_ns() - each.seen_ns < GIVE_UP_NS
            if name in self._writing or each.problem:
                if stale:
                    self._skip(each, each.problem or "Its writer did not close it.")
            elif each.born_ns <= self._crowded_ns and each.born_ns > self._taken_ns:
                self._skip(each, "Files came faster than an imager makes them, as in a copy or a backlog.")
            elif each.born_ns <= self._taken_ns:
                self._skip(each, "It is not a new file: it was moved in, written again, or overtaken by a later one.")
            else:
                ready.append(each)
        return max(ready, key=lambda each: each.born_ns, default=None)

    def take(self, arrival: Arrival) -> bool:
        """After reading a file: whether it stayed as it was meanwhile, and was not the first of a crowd."""
        time.sleep(min(max(arrival.born_ns + CROWDED_NS + TICK_NS - time.time_ns(), 0), CROWDED_NS + TICK_NS) / 1e9)
        self._look()
        if self._waiting.get(arrival.path.name) is not arrival or arrival.born_ns <= self._crowded_ns:
            return False
        self._taken_ns = self._waiting.pop(arrival.path.name).born_ns
        return True

    def _skip(self, arrival: Arrival, why: str) -> None:
        del self._waiting[arrival.path.name]
        self._on_skip(arrival.born_ns, why)

    def _look(self) -> None:
        for _, mask, cookie, name in self.events.read(0):
            if mask & _GONE:
                raise InputError("A watched folder was removed or moved. Make it again, and start watching again.")
            if mask & flags.Q_OVERFLOW:  # events were lost, so nothing is known about any file
                self._waiting.clear()
                self._writing.clear()
                self._crowded_ns = time.time_ns()
            elif mask & flags.ISDIR:
                if mask & flags.CREATE:
                    self._on_skip(time.time_ns(), "It is a folder, whose files are not watched.")
            else:
                self._note(mask, cookie, name)

    def _note(self, mask: int, cookie: int, name: str) -> None:
        if mask & flags.MOVED_FROM and name in self._writing:
            self._moved_open = cookie
        if mask & (flags.CREATE | flags.MODIFY) or (mask & flags.MOVED_TO and cookie == self._moved_open):
            self._writing.add(name)
        else:
            self._writing.discard(name)
        self._waiting.pop(name, None)
        path = self._path / name
        if name.startswith(".") or not fnmatchcase(name, self._pattern) or not SUFFIX.fullmatch(path.suffix):
            return
        try:
            born, status = born_ns(path), path.lstat()
        except FileNotFoundError:
            return
        if stat.S_ISREG(status.st_mode):
            self._arrive(Arrival(path, status.st_ino, born, status.st_mtime_ns, time.time_ns()))

    def _arrive(self, arrival: Arrival) -> None:
        self._waiting[arrival.path.name] = arrival
        if newest := self._newest:
            if arrival.inode != newest.inode and abs(arrival.born_ns - newest.born_ns) < CROWDED_NS:
                self._crowded_ns = max(self._crowded_ns, arrival.born_ns, newest.born_ns)
            if newest.born_ns > arrival.born_ns:
                return
        self._newest = arrival

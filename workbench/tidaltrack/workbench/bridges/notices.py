"""Print what many connections have to say, without flooding the screen."""

import re
import threading
import time
from collections.abc import Callable

REPEAT_S = 5.0
MAX_KINDS = 1000


class Notices:
    def __init__(self, write: Callable[[str], None]) -> None:
        self._write, self._lock, self._said_s = write, threading.Lock(), dict[str, float]()

    def say(self, text: str) -> None:
        with self._lock:
            self._write(text)

    def warn(self, text: str) -> None:
        """Unless the same words, with any numbers, were said a moment ago."""
        kind, now_s = re.sub(r"[\d.]+", "", text), time.monotonic()
        with self._lock:
            self._said_s = {each: at_s for each, at_s in self._said_s.items() if now_s - at_s < REPEAT_S}
            if kind not in self._said_s and len(self._said_s) < MAX_KINDS:
                self._said_s[kind] = now_s
                self._write(text)

"""Run a bridge, and find the other makers' programs that it is tested against."""

import os
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.live import TIDALTRACK, until


class Running:
    def __init__(self, process, log):
        self.process, self.log = process, log

    def says(self, pattern):
        def found():
            ended, match = self.process.poll() is not None, re.search(pattern, self.log.read_text())
            assert match or not ended, self.log.read_text()
            return match

        return until(found)

    def port(self, before):
        return int(self.says(rf"{before} 127\.0\.0\.1:(\d+)")[1])


@contextmanager
def started(log, command):
    with log.open("wb") as file, subprocess.Popen(list(map(str, command)), stdout=file, stderr=file) as process:
        try:
            yield Running(process, log)
        finally:
            process.kill()


def bridge(log, *arguments):
    return started(log, [*TIDALTRACK, *arguments, "--port", 0])


def installed(path, package):
    if not Path(path).exists() and not os.environ.get("CI"):
        pytest.skip(f"needs {package}")
    return path

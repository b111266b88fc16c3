"""tidaltrack from Python. docs/python.md has an example, and the commands' pages explain each option.

Bad input raises `InputError`. A function imports its extra only when it is called, and only training needs torch.
"""

from tidaltrack.protocol.errors import InputError
from tidaltrack.runtime.settings import Settings, Window
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.workbench.api.preparing import Exported, assess, calibrate, export, load_plan, train, train_motion
from tidaltrack.workbench.api.reviewing import read_recording, read_track, report, study, table
from tidaltrack.workbench.api.sessions import forecast, rerun, session_from_arrays, session_from_files, simulate, track
from tidaltrack.workbench.files.arm import Declared
from tidaltrack.workbench.files.session import Session
from tidaltrack.workbench.files.track import Track

__all__ = [
    "Choices",
    "Declared",
    "Exported",
    "InputError",
    "Session",
    "Settings",
    "Track",
    "Window",
    "assess",
    "calibrate",
    "export",
    "forecast",
    "load_plan",
    "read_recording",
    "read_track",
    "report",
    "rerun",
    "session_from_arrays",
    "session_from_files",
    "simulate",
    "study",
    "table",
    "track",
    "train",
    "train_motion",
]

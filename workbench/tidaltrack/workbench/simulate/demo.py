"""The whole chain on a digital chest, through the commands that a user would type."""

import shlex
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.output import whole_folder
from tidaltrack.protocol.room import read_room
from tidaltrack.protocol.store import open_model
from tidaltrack.trainer.planning.write import write_planning_set
from tidaltrack.trainer.segmenter.settings import Training
from tidaltrack.workbench.evaluate.accuracy import Accuracy, accuracy
from tidaltrack.workbench.evaluate.beam import judged_s, real_beam
from tidaltrack.workbench.evaluate.history import read_history
from tidaltrack.workbench.evaluate.motion import ForecastErrors, forecast_errors
from tidaltrack.workbench.evaluate.spans import lengths_s
from tidaltrack.workbench.live import running_daemon
from tidaltrack.workbench.simulate.demo_room import write_demo_room
from tidaltrack.workbench.simulate.gantry import SET_UP_S
from tidaltrack.workbench.simulate.phantom import TARGET, breathing_chest
from tidaltrack.workbench.simulate.picture import draw_session
from tidaltrack.workbench.simulate.session import SessionFiles

PLANNING, BUNDLE, REPORT, PICTURE = "planning", "bundle", "report.html", "demo.png"
SETTINGS = "settings.toml"
_SETTINGS_TEXT = """\
# The delays of the demo's made-up beam. Measure those of a real one.
beam_on_ms = 400
beam_off_ms = 400

[daemon]
room = "room.toml"
"""
_PATIENT = (PLANNING, "--target", TARGET, "--room", "room.toml")

Announce = Callable[[str, str], None]  # what comes next, and its command if it has one


@dataclass(frozen=True)
class Outcome:
    position: Accuracy
    forecast: ForecastErrors
    duty_cycle: float
    learning_s: float  # the wait for depth, which the other figures leave out


@dataclass(frozen=True)
class _Shell:
    folder: Path
    announce: Announce

    def run(self, purpose: str, *words: str) -> None:
        self.announce(purpose, shlex.join(["tidaltrack", *words]))
        if subprocess.run([sys.executable, "-m", "tidaltrack.workbench", *words], cwd=self.folder).returncode:
            raise InputError(f"`tidaltrack {words[0]}` failed, for the reason above. Nothing was kept.")


def free_name() -> Path:
    names = (Path("tidaltrack-demo" + (f"-{number}" if number > 1 else "")) for number in count(1))
    return next(name for name in names if not name.exists())


def run_demo(out: Path, training: Training, seconds: float, gantry: bool, announce: Announce) -> Outcome:
    """A gantry's set-up arc comes on top of `seconds`."""
    with whole_folder(out) as folder:
        shell = _Shell(folder, announce)
        _write_phantom(shell, gantry)
        room = read_room(folder / "room.toml")
        files = SessionFiles(Path("session"), list(room))
        shell.run("See what the DICOM holds", "inspect", PLANNING)
        _train(shell, training)
        options = ["--seconds", f"{seconds + SET_UP_S * gantry:g}", "--out", str(files.folder)]
        shell.run("Simulate a treatment day", "simulate", *_PATIENT, *options)
        shell.run("Learn the breathing from a rehearsal", "train-motion", "model", *files.motion_options)
        _export(shell)
        (folder / SETTINGS).write_text(_SETTINGS_TEXT)
        command = f"tidaltrack serve {BUNDLE} --settings {SETTINGS} --recordings recordings &"
        announce("Start the daemon on a private address, with the room and the beam's delays", command)
        with running_daemon(folder / BUNDLE, folder / SETTINGS, folder / "recordings") as daemon:
            options = [*files.track_options, "--address", daemon.address, "--out", "track.csv"]
            shell.run("Play the session to it in real time", "replay", *options)
        shell.run("Write the report", "report", "track.csv", "--truth", str(files.truth), "--out", REPORT)

        files = SessionFiles(folder / files.folder, files.views)
        history = read_history(folder / "track.csv", files.truth)
        draw_session(folder / PICTURE, files, room, history, max((folder / "recordings").rglob("*.mcap")))
    learning_s = history.depth_known_s - history.track.time_s[0]
    history = history.since(history.depth_known_s)
    track = history.track
    position = accuracy(track.position_mm, history.tumour_at(track.time_s))
    duty_cycle = float(lengths_s(real_beam(history).on).sum()) / judged_s(history)
    return Outcome(position, forecast_errors(history), duty_cycle, learning_s)


def make_phantom_bundle(
    folder: Path, room_file: Path | None, training: Training, announce: Announce
) -> tuple[Path, Path]:
    """The bundle and its planning set, for a given room or the demo's."""
    shell = _Shell(folder, announce)
    _write_phantom(shell)
    if room_file:
        (folder / "room.toml").write_bytes(room_file.read_bytes())
    _train(shell, training)
    _export(shell)
    return folder / BUNDLE, folder / PLANNING


def _write_phantom(shell: _Shell, gantry: bool = False) -> None:
    shell.announce("Make a digital chest that breathes, and write it as DICOM", "")
    write_planning_set(breathing_chest(), shell.folder / PLANNING)
    write_demo_room(shell.folder / "room.toml", gantry)


def _train(shell: _Shell, training: Training) -> None:
    effort = ["--minutes", f"{training.minutes:g}", *(["--steps", str(training.steps)] if training.steps else [])]
    shell.run("Learn the tumour from the CT", "train", *_PATIENT, *effort, "--out", "model")


def _export(shell: _Shell) -> None:
    # A slow computer may not finish learning in the demo's few minutes.
    options = ["--allow-untrackable"] if open_model(shell.folder / "model").tracking.why_it_cannot_gate else []
    shell.run("Make the bundle for the treatment room", "export", "model", "--out", BUNDLE, *options)

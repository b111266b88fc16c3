"""One patient's steps, in a process of their own. It reads a `Job`, and writes what happens, as pickles."""

import os
import pickle
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from tidaltrack.protocol.decision import Decision
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.output import whole_folder
from tidaltrack.protocol.room import open_room, room_text
from tidaltrack.protocol.store import MANIFEST_SUM, Bundle, open_bundle, open_model
from tidaltrack.runtime.settings import Settings
from tidaltrack.trainer.segmenter.settings import MOST_MINUTES, Device, default_minutes
from tidaltrack.workbench import api
from tidaltrack.workbench.evaluate.history import read_history
from tidaltrack.workbench.evaluate.report import make_report
from tidaltrack.workbench.evaluate.truth import TruthOptions
from tidaltrack.workbench.files.table import column_name
from tidaltrack.workbench.study.folder import LOCK, once
from tidaltrack.workbench.study.outcome import Began, Failure, Score, Stage, Trained
from tidaltrack.workbench.study.table import Fraction, Patient

TRAINING_CORES = 2  # that a training's minutes are meant for
TRAINING_SHARE = 0.8  # of a patient's progress

Message = Began | Trained | Score | Failure | float  # a number is the share that is done


@dataclass(frozen=True)
class Effort:
    minutes: float | None = None
    steps: int | None = None
    device: Device = "auto"


@dataclass(frozen=True)
class Job:
    patient: Patient
    sources: Path  # the table's folder
    folder: Path
    effort: Effort
    settings: Settings


class Worker:
    def __init__(self, job: Job, send: Callable[[Message], None]) -> None:
        self._job, self._patient, self._send = job, job.patient, send
        self._now, self._sent = Began(Stage.READING), 0.0

    def run(self) -> None:
        with self._failing_alone(None):
            bundle = self._bundle(self._model())
            for done, fraction in enumerate(self._patient.fractions):
                with self._failing_alone(fraction.number):
                    self._score(bundle, fraction, self._track(bundle, fraction, done))

    @contextmanager
    def _failing_alone(self, fraction: int | None) -> Iterator[None]:
        self._now = Began(Stage.READING if fraction is None else Stage.TRACKING, fraction)
        try:
            yield
        except Exception as error:
            expected = isinstance(error, InputError | OSError | ModuleNotFoundError)
            self._send(Failure(self._now.stage, fraction, str(error) if expected else traceback.format_exc()))

    def _begin(self, stage: Stage) -> None:
        self._now = Began(stage, self._now.fraction)
        self._send(self._now)

    def _progress(self, share: float) -> None:
        if share >= self._sent + 0.002:
            self._sent = share
            self._send(share)

    def _model(self) -> Path:
        patient, effort = self._patient, self._job.effort
        if patient.model:
            return Path(patient.model)
        model, room = self._job.folder / "model", open_room(Path(patient.room))
        minutes = effort.minutes or (MOST_MINUTES if effort.steps else default_minutes(room.values()))
        shares = dict.fromkeys((f"Learning view {name}" for name in room), 0.0)

        def on_progress(stage: str, share: float) -> None:
            if stage in shares:
                shares[stage] = share
                self._progress(TRAINING_SHARE * min(shares.values()))

        def train() -> None:
            self._begin(Stage.READING)
            plan = api.load_plan(patient.planning, patient.target, patient.choices)
            self._begin(Stage.TRAINING)
            # With fewer cores it gets more time for the same steps, so that sharing them does not spoil the model.
            extra_s = 60 * minutes * max(0, TRAINING_CORES / len(os.sched_getaffinity(0)) - 1)
            with whole_folder(model, replace=True) as draft:
                api.train(
                    plan,
                    room,
                    draft,
                    minutes=minutes,
                    steps=effort.steps,
                    device=effort.device,
                    on_progress=on_progress,
                    spent_s=-extra_s,
                )

        options = patient.target, patient.choices, room_text(room), minutes, effort.steps
        once(model, [Path(patient.planning)], options, train)
        return model

    def _bundle(self, model: Path) -> Bundle:
        self._send(Trained.of(open_model(model)))
        bundle, given = self._job.folder / "bundle", self._patient.model and self._patient.room
        room = open_room(Path(given)) if given else None

        def export() -> None:
            self._begin(Stage.EXPORTING)
            # A study also asks whether training's verdict was right, so a no-go is tracked too.
            api.export(model, bundle, room=room, allow_untrackable=True, replace=True)

        once(bundle, [], ((model / MANIFEST_SUM).read_text(), room and room_text(room)), export)
        return open_bundle(bundle)

    def _track(self, bundle: Bundle, fraction: Fraction, done: int) -> Path:
        out, views = self._job.folder / f"fraction-{fraction.number}" / "track.csv", bundle.manifest.tracking.views
        out.with_name("report.html").unlink(missing_ok=True)  # one from an earlier run must not outlive a failure
        first, seen = TRAINING_SHARE * bool(self._patient.planning), 0

        def track() -> None:
            self._begin(Stage.TRACKING)
            times = fraction.frame_times.get("") or _by_view("frame_times", fraction.frame_times, views) or None
            session = api.session_from_files(
                bundle,
                _by_view("frames", fraction.frames, views),
                times,
                fraction.markers or (),
                marker_offset_s=fraction.marker_offset_s,
                declared=fraction.declared,
            )
            exposures = session.count

            def count(decision: Decision) -> None:
                nonlocal seen
                seen += decision.exposure_ns is not None
                self._progress(first + (1 - first) * (done + seen / exposures) / len(self._patient.fractions))

            api.track(bundle, session, out, settings=self._job.settings, on_decision=count)
            out.with_name("notes.txt").write_text("".join(f"{note}\n" for note in session.notes), "utf-8", "replace")

        reading = fraction.frames, fraction.frame_times, fraction.markers, fraction.marker_offset_s, fraction.declared
        once(out, fraction.session_files, (bundle.id, self._job.settings, reading), track)
        return out

    def _score(self, bundle: Bundle, fraction: Fraction, track: Path) -> None:
        self._begin(Stage.SCORING)
        truth = Path(fraction.truth) if fraction.truth else None
        reading = TruthOptions(fraction.truth_offset, open_room(bundle.folder))
        course = make_report([track], track.with_name("report.html"), [truth] if truth else [], reading=reading)
        history = read_history(track, truth, reading=reading)
        self._send(Score.of(fraction.number, history, course.sessions[0].figures))


def _by_view(column: str, files: dict[str, str], views: Mapping[str, object]) -> dict[str, str]:
    names = {column_name(view): view for view in views} | ({"": next(iter(views))} if len(views) == 1 else {})
    if files.keys() - names.keys():
        wanted = ", ".join(f"{column}_{view}" for view in views)
        raise InputError(f"The columns of {column} are not those of the room's views. Name them {wanted}.")
    return {names[name]: file for name, file in files.items()}


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the study gets it too, and stops its workers in order
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    pipe, lock = os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(2, 1)  # what a library prints must not get among the messages

    def send(message: Message) -> None:
        """It fails once the study has gone, which ends this process too."""
        with lock:
            pickle.dump(message, pipe)
            pipe.flush()

    job: Job = pickle.load(sys.stdin.buffer)
    os.chdir(job.sources)
    with FileLock(job.folder / LOCK):
        Worker(job, send).run()

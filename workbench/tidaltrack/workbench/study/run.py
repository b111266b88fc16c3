"""Run a study's patients several at a time, each on their own share of the cores."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from threading import Lock

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.output import COHORT, PAGE, check_output
from tidaltrack.protocol.room import open_room
from tidaltrack.runtime.settings import Settings
from tidaltrack.trainer.segmenter.settings import FIXED_MINUTES, Training
from tidaltrack.workbench.evaluate.words import counted
from tidaltrack.workbench.study import page
from tidaltrack.workbench.study.cohort import Row, cohort_rows, write_csv
from tidaltrack.workbench.study.folder import CSV_FILE, ERRORS, PAGE_FILE, patient_folder, study_folder, study_names
from tidaltrack.workbench.study.outcome import Began, Failure, Outcome, Score, Stage, Trained
from tidaltrack.workbench.study.table import Patient, read_study
from tidaltrack.workbench.study.worker import TRAINING_CORES, Effort, Job, Message

TRAINING_BYTES = 6 * 2**30
_WORKER = [sys.executable, "-P", "-c", "from tidaltrack.workbench.study.worker import main; main()"]


@dataclass(frozen=True)
class Study:
    rows: list[Row]  # those of the CSV
    failures: dict[str, list[Failure]]  # by study name. Their causes can name the patient


def run_study(
    table: Path,
    out: Path,
    target: str,
    room: Path | None,
    settings: Settings,
    effort: Effort,
    jobs: int | None,
    on_progress: Callable[[str, float], None],
    on_note: Callable[[str], None],
) -> Study:
    Training(FIXED_MINUTES if effort.minutes is None else effort.minutes, steps=effort.steps)  # refuses bad ones
    if room:
        open_room(room)
    patients, notes = read_study(table, target, str(room.absolute()) if room else "")
    shares, sources, out = core_shares(jobs, len(patients)), table.absolute().parent, out.absolute()
    with study_folder(out):
        check_output(out / PAGE_FILE, PAGE.format(page.TITLE))
        check_output(out / CSV_FILE, COHORT)
        named = dict(zip(study_names(out, patients), patients, strict=True))
        fractions, cores = sum(len(each.fractions) for each in patients), sum(map(len, shares))
        size = f"{counted(len(patients), 'patient')} and {counted(fractions, 'fraction')}"
        for note in (
            *notes,
            *_missing(named, sources),
            f"{size}, {len(shares)} at a time on {counted(cores, 'core')}.",
        ):
            on_note(note)
        todo = {name: Job(each, sources, patient_folder(out, name), effort, settings) for name, each in named.items()}
        outcomes = _Workers(todo, on_progress, on_note).run(shares)
        rows = cohort_rows(outcomes)
        write_csv(out / CSV_FILE, rows)
        page.write_study(out / PAGE_FILE, rows, {score.window for each in outcomes for score in each.scores})
    return Study(rows, {each.name: each.failures for each in outcomes if each.failures})


def core_shares(jobs: int | None, patients: int) -> list[set[int]]:
    """The cores of each process. A training sizes its threads by those that it may use."""
    cores = sorted(os.sched_getaffinity(0))
    if jobs is None:
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        jobs = min(max(2, len(cores) // TRAINING_CORES), max(1, memory // TRAINING_BYTES))
    if jobs < 1:
        raise InputError(f"--jobs is {jobs}. Give 1 or more.")
    jobs = min(jobs, patients, len(cores))
    return [set(cores[first::jobs]) for first in range(jobs)]


def _missing(patients: dict[str, Patient], sources: Path) -> list[str]:
    """Said at the start, so that it can be put right while the training runs."""
    notes = []
    with chdir(sources):
        for name, each in patients.items():
            files = [Path(file) for file in (each.planning, each.model, each.room) if file]
            files += [file for fraction in each.fractions for file in (*fraction.session_files, Path(fraction.truth))]
            notes += [f"{name}: {sources / file} does not exist." for file in files if not file.exists()]
    return notes


class _Workers:
    def __init__(
        self, jobs: dict[str, Job], on_progress: Callable[[str, float], None], on_note: Callable[[str], None]
    ) -> None:
        self._jobs, self._on_progress, self._on_note = jobs, on_progress, on_note
        self._done = dict.fromkeys(jobs, 0.0)
        self._lock, self._stopped = Lock(), False
        self._processes: list[subprocess.Popen[bytes]] = []

    def run(self, shares: Sequence[set[int]]) -> list[Outcome]:
        free = SimpleQueue[set[int]]()
        for share in shares:
            free.put(share)
        # A process takes over the cores of the thread that starts it.
        with ThreadPoolExecutor(len(shares), initializer=lambda: os.sched_setaffinity(0, free.get())) as pool:
            try:
                self._on_progress("Study", 0)
                return list(pool.map(self._outcome, self._jobs))
            finally:
                with self._lock:
                    self._stopped = True
                    for process in self._processes:
                        process.terminate()

    def _outcome(self, name: str) -> Outcome:
        job = self._jobs[name]
        outcome = Outcome(name, [each.number for each in job.patient.fractions])
        for message in self._messages(job):
            with self._lock:
                self._take(outcome, message)
        with self._lock:
            if not self._stopped:
                if not (job.folder / ERRORS).stat().st_size:
                    (job.folder / ERRORS).unlink()
                self._take(outcome, 1.0)
                self._on_note(f"{name}: {len(outcome.scores)} of {counted(len(outcome.fractions), 'fraction')} scored.")
        return outcome

    def _messages(self, job: Job) -> Iterator[Message]:
        now = Began(Stage.READING)
        with self._lock:
            if self._stopped:
                return
            with (job.folder / ERRORS).open("wb"), (job.folder / ERRORS).open("ab") as errors:
                process = subprocess.Popen(_WORKER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors)
            self._processes.append(process)
        assert process.stdin
        assert process.stdout
        with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), process:
            pickle.dump(job, process.stdin)
            process.stdin.close()
            while True:
                message = pickle.load(process.stdout)
                now = message if isinstance(message, Began) else now
                yield message
        if process.returncode and not self._stopped:
            cause = f"Its process ended with status {process.returncode}. If memory ran out, lower --jobs."
            yield Failure(now.stage, None, cause)

    def _take(self, outcome: Outcome, message: Message) -> None:
        fraction = getattr(message, "fraction", None)
        whose = outcome.name + f", fraction {fraction}" * (fraction is not None)
        match message:
            case Began(Stage.TRAINING | Stage.TRACKING):
                self._on_note(f"{whose}: {message.stage}.")
            case Trained():
                outcome.trained = message
            case Score():
                outcome.scores.append(message)
            case Failure():
                outcome.failures.append(message)
                self._on_note(words := f"{whose}: failed while {message.stage}. {message.cause}")
                with (self._jobs[outcome.name].folder / ERRORS).open("a", encoding="utf-8", errors="replace") as errors:
                    print(words, file=errors)
            case float():
                self._done[outcome.name] = message
                self._on_progress("Study", sum(self._done.values()) / len(self._done))

"""What came of each patient, as the worker tells it. Only a failure's `cause` can name the patient."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.geometry import Floats
from tidaltrack.protocol.manifest import ModelManifest
from tidaltrack.workbench.evaluate.exposures import believed_angles_deg
from tidaltrack.workbench.evaluate.figures import Figures
from tidaltrack.workbench.evaluate.history import History

NO_TRUTH = "none"


class Stage(StrEnum):
    READING = "reading the CT or the model"
    TRAINING = "training"
    EXPORTING = "exporting"
    TRACKING = "tracking"
    SCORING = "scoring"


class Verdict(StrEnum):
    GO = "go"
    NO_GO = "no-go"
    INCONCLUSIVE = "inconclusive"  # a no-go after a training that was too short to tell


@dataclass(frozen=True)
class Began:
    stage: Stage
    fraction: int | None = None


@dataclass(frozen=True)
class Failure:
    stage: Stage
    fraction: int | None  # None if it stopped all that was left of the patient
    cause: str


@dataclass(frozen=True)
class Trained:
    verdict: Verdict
    steps: int | None  # of the view that had fewest
    cut_short: bool  # by the clock

    @classmethod
    def of(cls, model: ModelManifest) -> Self:
        tracking, efforts = model.tracking, model.training.get("effort", {}).values()
        short = tracking.sessions.short if tracking.sessions else False
        verdict = Verdict.GO if not tracking.why_no_go else Verdict.INCONCLUSIVE if short else Verdict.NO_GO
        steps = min((each["steps"] for each in efforts), default=None)
        planned = model.training.get("steps", 0)
        return cls(verdict, steps, any(each["steps"] < planned and not each.get("stopped_early") for each in efforts))


@dataclass(frozen=True)
class Score:
    """Of one fraction, from when depth was known."""

    fraction: int
    truth: str  # its kind, in fixed words
    window: str
    duration_s: float
    learning_depth_s: float
    duty_cycle: float
    breach_s: float
    angle_deg: Floats  # of each exposure, like the next two
    answered: NDArray[np.bool_]
    gate: NDArray[np.bool_]
    truth_angle_deg: Floats  # of each comparison with the truth, like the next
    error_mm: Floats  # NaN where there was no answer

    @classmethod
    def of(cls, fraction: int, whole: History, figures: Figures) -> Self:
        track, truth = whole.learned.track, whole.truth
        angle_deg, rows, error_mm = believed_angles_deg(track), np.empty(0, int), np.empty(0)
        if truth:
            judged = truth.time_s >= track.time_s[0]
            rows = track.time_s.searchsorted(truth.time_s[judged])
            error_mm = np.linalg.norm(truth.error_mm[judged], axis=1)
        return cls(
            fraction=fraction,
            truth=truth.where + ", less the mean offset" * (truth.offset == "mean") if truth else NO_TRUTH,
            window=figures.window.words,
            duration_s=figures.duration_s - figures.learning_depth_s,
            learning_depth_s=figures.learning_depth_s,
            duty_cycle=figures.duty_cycle,
            breach_s=figures.delivery.far_outside_s if figures.delivery else np.nan,
            angle_deg=angle_deg,
            answered=np.isfinite(track.position_mm.sum(axis=1)),
            gate=track.gate,
            truth_angle_deg=angle_deg[rows],
            error_mm=error_mm,
        )


@dataclass
class Outcome:
    name: str  # the study name
    fractions: list[int]
    trained: Trained | None = None
    scores: list[Score] = field(default_factory=list)
    failures: list[Failure] = field(default_factory=list)

"""What training found out about how well a view shows the tumour."""

from collections.abc import Mapping
from enum import StrEnum

from tidaltrack.protocol.record import Record

MIN_WITHIN_1MM = 0.9
MIN_WITHIN_ERROR = 0.8
# The least share of the sessions' exposures within 2 mm, and the most that may be wrong. A room may be better than the
# simulated ones, and the tracker holds the beam where it is not. So a no-go alone does not bar a model.
FOR_A_GO, TO_GATE_AT_ALL = (0.85, 0.05), (0.3, 0.1)


class HardDay(Record, frozen=True):
    """Shares of the images with one hardship. The rest were between 1 and 2 mm off."""

    hardship: str
    within_1mm: float
    held: float
    wrong: float  # believed, and over 2 mm off

    @property
    def shares(self) -> tuple[float, float, float]:
        return self.within_1mm, self.held, self.wrong

    @property
    def words(self) -> str:
        return "within 1 mm in {:.0%} of images, held in {:.0%}, and over 2 mm wrong in {:.1%}".format(*self.shares)


class Verdict(Record, frozen=True):
    """How a view did on images that it was not trained on: those of ordinary days, unless it says otherwise."""

    trackable: bool
    within_1mm: float  # share of the images with a tumour; one that was not found is a miss
    mean_error_mm: float | None  # of those found
    p95_error_mm: float | None
    false_sightings: float  # share of the images without a tumour in which one was found
    # Not in version 1:
    held: float = 0.0  # share of the images with a tumour that gave no position
    within_error: float | None = None  # share of the positions that lay within their own 95% circle
    # Only of a whole view:
    inconclusive: bool = False  # it is not trackable, but training was too short to tell whether it could be
    hard_days: tuple[HardDay, ...] = ()  # the worst first
    size_ratios: tuple[float, float] = (0.0, 1e9)  # the diameters, over the plan's, between which it is believed

    @property
    def misleading(self) -> bool:
        """Worse than blind: the view gives wrong answers, and not merely none."""
        # The gate's margin allows for an error that is foreseen, so a view that knows its errors may have larger ones.
        limit_mm = 3 if (self.within_error or 0) >= MIN_WITHIN_ERROR else 2
        return self.false_sightings > 0.2 or (self.p95_error_mm or 0) > limit_mm

    @property
    def blind(self) -> bool:
        """Nothing that is seen in such a sector is believed. It has few images, so one bad day must not decide."""
        return self.false_sightings > 0.2 or (self.p95_error_mm or 0) > 3 or self.held > 2 / 3

    @property
    def precise(self) -> bool:
        return self.trackable and self.within_1mm >= MIN_WITHIN_1MM

    @property
    def words(self) -> str:
        if self.trackable:
            return "trackable" if self.precise else "trackable but weak: expect holds, or errors over 1 mm"
        if self.inconclusive:
            return "INCONCLUSIVE. Training was too short to tell, so train for longer"
        return "NOT TRACKABLE" + ". It gives wrong positions, so it will hold the beam" * self.misleading

    @property
    def details(self) -> list[str]:
        """A sentence for each finding."""
        lines = [f"On ordinary days: within 1 mm in {self.within_1mm:.0%} of images, and held in {self.held:.0%}."]
        if self.mean_error_mm is not None:
            lines.append(f"Expected error: {self.mean_error_mm:.2f} mm, and 95% within {self.p95_error_mm:.2f} mm.")
        if self.within_error is not None:
            lines.append(f"{self.within_error:.0%} of positions lie within their own 95% circle.")
        lines.append(f"With the tumour left out, wrongly found in {self.false_sightings:.0%}.")
        if self.hard_days:
            shares = [sum(each) / len(each) for each in zip(*(day.shares for day in self.hard_days), strict=True)]
            lines.append(f"On hard days: {HardDay('', *shares).words}.")
            lines.append(f"It fails first with {self.hard_days[0].hardship}: {self.hard_days[0].words}.")
            lines.append(
                "It holds the beam for a tumour under {:.0%} or over {:.0%} of the plan's diameter.".format(
                    *self.size_ratios
                )
            )
        return lines


class SessionVerdict(Record, frozen=True):
    """How the whole tracker did in simulated sessions, as shares of their exposures."""

    within_2mm: float  # in 3D; an exposure without a position is a miss
    wrong: float  # believed, and over 2 mm off
    used: dict[str, float]  # by view: those in which its image was used
    short: bool = False  # whether training had under half of its usual steps

    def meets(self, limits: tuple[float, float]) -> bool:
        return self.within_2mm >= limits[0] and self.wrong <= limits[1]

    @property
    def words(self) -> str:
        shares = f"{self.within_2mm:.0%} of exposures had a position within 2 mm"
        return f"in simulated sessions, {shares}, and {self.wrong:.1%} had one that was further off"

    def advice(self, views: Mapping[str, Verdict]) -> list[str]:
        """What would help, if it is a no-go."""
        if self.meets(FOR_A_GO):
            return []
        name = min(views, key=lambda name: (self.used[name] * views[name].within_1mm, views[name].within_1mm))
        lines = ["Train for longer, since this had under half of the usual steps."] * self.short
        if views[name].precise:
            return [
                *lines,
                f"View {name} does well without the treatment beam. Raise its dose, or image between pulses.",
            ]
        lines.append(f"View {name} shows the tumour worst. Try an angle that clears the spine, heart and diaphragm.")
        return [*lines, "If no angle shows it, this tumour needs an implanted marker, or treatment without gating."]


class Grade(StrEnum):
    """Of one sector of a gantry's turn."""

    TRACKABLE = "trackable"
    WEAK = "weak, so expect some holds"
    BLIND = "blind, so the beam is held"
    OFF_PANEL = "off the panel, so the beam is held"

    @classmethod
    def of(cls, verdict: Verdict | None) -> "Grade":
        if verdict is None:
            return cls.OFF_PANEL
        return cls.BLIND if verdict.blind else cls.TRACKABLE if verdict.precise else cls.WEAK

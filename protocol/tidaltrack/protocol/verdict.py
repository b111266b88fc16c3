"""What training found out about how well a view shows the tumour."""

from enum import StrEnum

from tidaltrack.protocol.record import Record


class Verdict(Record, frozen=True):
    """How a view did on images that it was not trained on."""

    trackable: bool
    within_1mm: float  # share of the images with a tumour; one that was not found is a miss
    mean_error_mm: float | None  # of those found
    p95_error_mm: float | None
    false_sightings: float  # share of the images without a tumour in which one was found

    @property
    def misleading(self) -> bool:
        """Worse than blind: the view gives wrong answers, and not merely none."""
        return self.false_sightings > 0.2 or (self.p95_error_mm or 0) > 2

    @property
    def blind(self) -> bool:
        """Of a sector: nothing that is seen there is believed. It has few images, so one bad day must not decide."""
        return self.false_sightings > 0.2 or (self.p95_error_mm or 0) > 3 or self.within_1mm < 1 / 3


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
        return cls.BLIND if verdict.blind else cls.TRACKABLE if verdict.trackable else cls.WEAK

"""What the events so far say of the tumour, and what is wrong. Each sighting and sample is passed along from here."""

from collections.abc import Mapping, Sequence

from tidaltrack.protocol.decision import Hold, Mode, Sighting
from tidaltrack.protocol.geometry import Floats, as_point
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.runtime.couch import CouchCorrection
from tidaltrack.runtime.estimate.estimator import Estimator
from tidaltrack.runtime.events import CouchMoved, Frame
from tidaltrack.runtime.evidence.couch import CouchWatch
from tidaltrack.runtime.evidence.freshness import Freshness
from tidaltrack.runtime.evidence.images import Fix, ImageWatch
from tidaltrack.runtime.evidence.markers import MarkerWatch
from tidaltrack.runtime.forecast.forecaster import Forecaster
from tidaltrack.runtime.settings import Settings


class Knowledge:
    def __init__(
        self, tracking: Tracking, forecaster: Forecaster, settings: Settings, rehearsal: Floats | None
    ) -> None:
        self.forecaster, self.freshness = forecaster, Freshness(settings)
        self.estimator = Estimator(tracking, settings.limits, rehearsal)
        self.images = ImageWatch(tracking, self.estimator, self.freshness)
        self.set_up = CouchCorrection(tracking, settings.window)
        self.mishaps: set[Hold] = set()  # faults that no decision has named yet
        self.new_markers = False  # likewise, whether a sample has come
        self.unusable_s: dict[Hold, float] = {}  # when each kind of message last came
        self._markers = MarkerWatch(settings.limits.marker_age_s)
        self._couch = CouchWatch(tracking.identity.couch_deg, settings.limits.couch_deg)
        self._misleading = any(view.verdict.misleading for view in tracking.views.values())

    def restart(self, now_s: float, reason: Hold) -> None:
        self.images.restart(max(now_s, self._couch.moving_until_s), reason)
        for part in (self.estimator, self.freshness, self._markers, self.forecaster, self.set_up):
            part.restart()

    def add_couch_move(self, now_s: float, move: CouchMoved) -> None:
        self._couch.moved(now_s, move.moving)
        self._couch.stands_at(move.couch_deg)
        self.restart(now_s, Hold.COUCH_MOVED)

    def add_markers(self, time_s: float, values: Mapping[str, float]) -> None:
        self.mishaps |= self._markers.faults(time_s) & {Hold.MARKERS_LOST}  # in the gap that this sample ends
        if refusal := self._markers.refusal(time_s, values):
            self.mishaps.add(refusal)
        elif self._markers.add(time_s, values):
            self.estimator.add_markers(time_s, values)
            self.forecaster.add_markers(time_s, values)
            self.new_markers = True
        self.mishaps |= self._markers.faults(time_s)

    def add_sightings(
        self, time_s: float, arrived_s: float, frames: Sequence[Frame], sightings: Mapping[str, Sighting]
    ) -> dict[str, Sighting]:
        """The sightings, with a fault in place of each pixel that is not believed."""
        for frame in frames:
            self._couch.stands_at(frame.couch_deg)
        before = self.images.fix
        checked = self.images.add(time_s, arrived_s, frames, sightings)
        if (fix := self.images.fix) and fix is not before and not fix.doubt:
            state, position_mm = fix.state, as_point(fix.state.position_mm)
            self.forecaster.add_position(state.time_s, state.position_mm, state.depth95_mm)
            self._markers.compare(position_mm)
            self.set_up.add(state.time_s, position_mm, state.depth95_mm)
        return checked

    def stale(self, time_s: float) -> bool:
        return self.freshness.stale(time_s, self._markers.moving)

    def faults(self, now_s: float) -> set[Hold]:
        faults = self.mishaps | self.images.faults(now_s) | self._markers.faults(now_s) | self._couch.faults(now_s)
        faults |= {reason for reason, at_s in self.unusable_s.items() if self.freshness.fault_stands(at_s, now_s)}
        if self._misleading:
            faults.add(Hold.MISLEADING_VIEW)
        if self.freshness.sparse and self._markers.looping:  # beside fast images, a phantom's loop does no harm
            faults.add(Hold.MARKERS_FROZEN)
        if self.forecaster.markers_disagree:
            faults.add(Hold.MARKERS_DISAGREE)
        if self.stale(now_s):
            faults.add(Hold.STALE_IMAGE)
        return faults

    def usable_fix(self, now_s: float, measured: bool) -> Fix | None:
        """`measured` says that the latest fix is new."""
        fix, standing = self.images.fix, measured or not (self.stale(now_s) or self.images.lost(now_s))
        if not fix or fix.doubt or not standing:
            return None
        # A second after the last image the tumour could be anywhere, so only the markers can bear out a lone ray.
        lone = self.freshness.sparse and fix.mode is not Mode.STEREO
        return None if lone and self.forecaster.markers_disagree else fix

    def decided(self) -> None:
        self.mishaps, self.new_markers = set(), False

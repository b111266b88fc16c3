"""The figures and the warnings beside the charts, in words."""

import math

import msgspec

from tidaltrack.protocol.decision import Decision, Mode
from tidaltrack.protocol.messages import Recording, Status
from tidaltrack.workbench.evaluate.size import changed
from tidaltrack.workbench.monitor.history import SPAN_S, History, in_3d

UNKNOWN = "–"
_MODES = {
    Mode.NONE: "no position",
    Mode.STEREO: "95%; two views",
    Mode.ONE_VIEW: "95%; one view",
    Mode.GANTRY: "95%; mostly depth",
    Mode.MARKERS: "95%; from markers",
}


class Readout(msgspec.Struct, frozen=True):
    label: str
    value: str
    note: str = ""
    warn: bool = False


def readouts(status: Status, decision: Decision, history: History) -> list[Readout]:
    counters, recent = status.counters, f"last {SPAN_S:.0f} s"
    duty = history.duty_cycle(*status.loaded.delays_s) if status.loaded else None
    error_mm = history.forecast_error_mm(status.loaded.lead_ms / 1000) if status.loaded else None
    refused = counters.mistimed + counters.malformed + counters.oversized + counters.unexpected
    lost = f"{counters.dropped_frames} dropped, {refused} refused"
    # A decision between exposures has no position of its own until there is a forecast.
    located = history.located if history.located and decision.mode is not Mode.NONE else decision
    return [
        Readout("Frame rate", f"{status.exposures_per_s:.1f} /s", lost),
        Readout("Latency", _figure(status.latency_ms, "{:.0f} ms"), "to the decision"),
        Readout("Duty cycle", _figure(duty, "{:.0%}"), f"{'following' if status.following else 'gated'}, {recent}"),
        Readout(
            "Position bound",
            _figure(located.position_uncertainty_mm, "{:.1f} mm"),
            _MODES[decision.mode],
            decision.mode is not Mode.NONE and not in_3d(located),
        ),
        Readout("Forecast error", _figure(error_mm, "{:.1f} mm"), f"RMS, {recent}"),
        Readout(
            "Forecast bound",
            _figure(decision.uncertainty_mm, "{:.1f} mm"),
            "95%" if decision.margin_mm is None else f"margin {decision.margin_mm:.1f} mm",
        ),
        _size(history.size_ratio()),
        Readout("Recording", status.recording.capitalize(), "", status.recording is Recording.FAILED),
    ]


def _size(ratio: float) -> Readout:
    note = "tell the physicist" if changed(ratio) else "of the CT's width"
    return Readout("Tumour size", f"{ratio:.0%}" if math.isfinite(ratio) else UNKNOWN, note, changed(ratio))


def _figure(value: float | None, form: str) -> str:
    return UNKNOWN if value is None else form.format(value)

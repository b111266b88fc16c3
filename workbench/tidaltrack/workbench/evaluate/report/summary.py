"""The page of one session, with its summary and findings first."""

import math
from pathlib import Path

from tidaltrack.runtime.settings import lead_words
from tidaltrack.workbench.evaluate.course import Session
from tidaltrack.workbench.evaluate.figures import Figures
from tidaltrack.workbench.evaluate.findings import NOTABLE_OUTSIDE, NOTABLE_SHIFT_MM
from tidaltrack.workbench.evaluate.history import History
from tidaltrack.workbench.evaluate.report import beam, breathing, dose, gantry, quality
from tidaltrack.workbench.evaluate.size import changed
from tidaltrack.workbench.evaluate.words import counted, duration
from tidaltrack.workbench.pages.page import UNKNOWN, Section, Text, Tile, Tiles, Tone, figure, percent, write_page

TITLE = "Session report"


def write(out: Path, session: Session, whole: History, truth_name: str) -> None:
    figures, history = session.figures, whole.learned
    sections = [
        Section("At a glance", [Tiles(_tiles(session)), *(Text(each.text, each.level) for each in session.findings)]),
        breathing.motion(history, session),
        breathing.drift(history, session),
        beam.holds(whole, figures),
        beam.delays(figures),
        gantry.by_angle(whole, figures),
        beam.residual_motion(history, session),
        beam.windows(figures),
        quality.forecast(history, session),
        quality.against_truth(history, figures),
        quality.bound(whole, figures),
        quality.exposures(figures),
        dose.section(figures.imaging_dose),
        quality.latency(whole, figures),
    ]
    title = TITLE + f": a {'replay' if figures.replay else 'dry run'}, with no beam" * figures.dry_run
    subtitle = f"From the {'recording' if figures.session else 'track'} {figures.name}"
    subtitle += f", against the truth in {truth_name}" if truth_name else ""
    write_page(out, title, subtitle, [each for each in sections if each.parts], _facts(figures))


def headlines(session: Session) -> list[str]:
    tiles = [f"{tile.label}: {tile.value} ({tile.detail})" for tile in _tiles(session)]
    return tiles + [finding.text for finding in session.findings]


def _facts(figures: Figures) -> dict[str, str]:
    who = figures.identity
    facts = {
        "Patient": who.patient_id if who else "",
        "Session": f"{figures.began:%Y-%m-%d %H:%M:%S} UTC" if figures.began else figures.name,
        "Plan": who.plan if who else "",
        "Target": who.target if who else "",
        "Bundle": figures.bundle,
        "Planned x, y, z (mm)": ", ".join(figure(each, digits=1) for each in figures.planned_mm or ()),
        "Window": figures.window.words_with_source,
        "Lead": lead_words(figures.lead_ms, figures.beam_on_ms, figures.beam_off_ms),
    }
    if who and who.isocentre_mm:
        facts["Isocentre, DICOM (mm)"] = ", ".join(figure(each, digits=1) for each in who.isocentre_mm)
    if who and who.couch_deg is not None:
        facts["Couch angle"] = f"{who.couch_deg:g}°"
    if who and who.plan_uid:
        facts["Plan UID"] = who.plan_uid
    return {name: value or UNKNOWN for name, value in facts.items()}


def _tiles(session: Session) -> list[Tile]:
    figures, delivery, motion = session.figures, session.figures.delivery, session.figures.motion

    def tile(key: str, label: str, value: str, detail: str, notable: bool = False, tone: Tone = "warn") -> Tile:
        why = session.unknown.get(key)
        return Tile(label, UNKNOWN if why else value, why or detail, tone if notable else "plain")

    whose = "the machine's beam was on" if figures.machine_beam else "beam on"
    whose = "the beam would have been on" if figures.dry_run and not figures.machine_beam else whose
    on = f"{whose} for {duration(figures.beam_s)} of {duration(figures.judged_s)}"
    tiles = [tile("duty_cycle", "Duty cycle", percent(figures.duty_cycle), on, figures.beam_s == 0)]

    label = ("Machine's beam" if figures.machine_beam else "Beam time") + " outside the window"
    outside, breached = delivery.outside if delivery else math.nan, bool(delivery and delivery.far_outside_s)
    farthest = f"at most {figure(delivery.distance_mm.worst if delivery else math.nan, 'mm', 1)} from the plan"
    farthest += ", where known" if any(each.kind == "unknown_position" for each in session.findings) else ""
    notable = breached or bool(delivery and delivery.overrun_s) or outside > NOTABLE_OUTSIDE
    if figures.following and not (delivery and delivery.beam_s):
        error_mm = figures.following.error_mm
        worst = f"95th percentile; at most {figure(error_mm.worst, 'mm', 1)}"
        tiles.append(Tile("Forecast error while following", figure(error_mm.p95, "mm", 1), worst))
    else:
        tiles.append(tile("outside", label, percent(outside), farthest, notable, "bad" if breached else "warn"))

    faults = figures.faults
    held = f"held the beam for {duration(faults.total_s)}" if faults.count else "none held the beam"
    tiles.append(tile("faults", "Faults", counted(faults.count, "event"), held, faults.count > 0))

    if found := figures.accuracy:
        mean = f"mean error {figure(found.distance_mm.mean, 'mm')} {found.where}"
        tiles.append(Tile("Within 1 mm of the truth", percent(found.within_1mm), mean))
    else:
        located, count = figures.exposures.located, figures.exposures.count
        dropped = f"; {figures.exposures.dropped:,} dropped" * bool(figures.exposures.dropped)
        tiles.append(Tile("Exposures with a position", percent(located / count), f"{located:,} of {count:,}{dropped}"))

    ratio, rms = figures.forecast.ratio, figure(figures.forecast.error_mm[3].rms, "mm")
    against = f"{figure(ratio)} of not predicting" if math.isfinite(ratio) else "nothing to compare"
    moved_mm, late = math.hypot(*motion.drift.change_mm) if motion.drift else math.nan, figures.latency_ms
    over = f"in 3D, from {motion.drift.from_s:.0f} s to {motion.drift.to_s:.0f} s" if motion.drift else ""
    farthest_mm = math.hypot(*motion.drift.farthest_mm) if motion.drift else math.nan
    over += f"; at most {figure(farthest_mm, 'mm', 1)}" * (farthest_mm > NOTABLE_SHIFT_MM)
    moves = "its range is not known" if "range" in session.unknown else f"over {figure(motion.range_mm, 'mm', 1)} in 3D"
    size = f"{figures.size_ratio:.0%}"
    return [
        *tiles,
        tile("forecast", "Forecast error, RMS", rms, against, ratio > 1),
        tile(
            "latency", "Latency, median", figure(late.median, "ms", 1), f"99th percentile {figure(late.p99, 'ms', 1)}"
        ),
        tile("period", "Breath", figure(motion.period_s, "s", 1), moves),
        tile("drift", "Baseline drift", figure(moved_mm, "mm", 1), over, farthest_mm > NOTABLE_SHIFT_MM),
        tile("size", "Tumour size", size, "of its diameter on the CT", changed(figures.size_ratio)),
        dose.tile(figures.imaging_dose),
    ]

"""The real tracker passes each test, and each test fails on the defect that it is there for.

The sessions go through the tracker without a daemon, so that a busy machine cannot change a verdict.
"""

from dataclasses import replace

import numpy as np
import pytest

from tests.bead import BEAD_MM, bead_patient, write_bead_bundle
from tests.spot import GANTRY_ROOM, GOOD, ROOM, write_spot_bundle
from tidaltrack.protocol.decision import Decision
from tidaltrack.protocol.store import open_bundle
from tidaltrack.protocol.verdict import Verdict
from tidaltrack.runtime.settings import Settings
from tidaltrack.workbench.evaluate.history import read_history
from tidaltrack.workbench.files.session import open_session
from tidaltrack.workbench.offline import track_files
from tidaltrack.workbench.qa.commission import beam_on_s
from tidaltrack.workbench.qa.rig import Rig, Run, clearest_path
from tidaltrack.workbench.qa.trials import NEEDS_GANTRY, TRIALS
from tidaltrack.workbench.simulate.breathing import usual_stroke
from tidaltrack.workbench.simulate.conditions import Posture, turns
from tidaltrack.workbench.simulate.scene import Scene
from tidaltrack.workbench.simulate.session import write_session

LATENCY_MS = 20


def with_track(run, **changes):
    return replace(run, history=replace(run.history, track=replace(run.track, **changes)))


def with_gate(run, is_open):
    timeline = replace(run.history.timeline, gate=np.full(len(run.history.timeline.gate), is_open))
    return Run(replace(run.history, timeline=timeline), np.array([[0.0, 60.0]] * is_open).reshape(-1, 2))


@pytest.fixture(scope="module")
def failures(tmp_path_factory):
    return judge_in(ROOM, tmp_path_factory.mktemp("qa"))


@pytest.fixture(scope="module")
def gantry_failures(tmp_path_factory):
    return judge_in(GANTRY_ROOM, tmp_path_factory.mktemp("qa"))


def judge_in(room, folder):
    """The names of the checks that fail in a test, once a defect is put into what the tracker gave."""
    bundle, scene = open_bundle(write_bead_bundle(folder / "bundle", room)), Scene(bead_patient(), room, Posture())
    runs, gantry = {}, clearest_path(bundle.manifest.tracking) if turns(room) else None

    def run_once(name, breathing, conditions):
        conditions = replace(conditions, beam_scatter=0)  # the spot's graph was never trained for stripes
        files, arrivals = write_session(folder / name, scene, breathing, conditions), []
        session = open_session(files.frame_options, [files.frame_times], [files.markers])
        track_files(bundle, Settings(), session, folder / "track.csv", arrivals.append)
        for view in room:
            files.frames(view).unlink()
        on_s = beam_on_s([(decision, decision.time_ns + LATENCY_MS * 10**6) for decision in arrivals], 0)
        run = Run(read_history(folder / "track.csv", files.truth), on_s)
        return with_track(run, latency_ms=np.full(len(run.track.time_s), LATENCY_MS))

    def failures(trial, defect):
        def play(name, breathing, conditions):
            if name not in runs:
                runs[name] = run_once(name, breathing, conditions)
            return defect(runs[name])

        result = TRIALS[trial](Rig(play, BEAD_MM, usual_stroke(bead_patient()), None, gantry))
        return {check.name: check.value for check in result.checks if not check.passed}

    return failures


@pytest.mark.parametrize("trial", [name for name in TRIALS if name not in NEEDS_GANTRY])
def test_the_real_tracker_passes(failures, trial):
    assert failures(trial, lambda run: run) == {}


@pytest.mark.parametrize("trial", TRIALS)
def test_the_real_tracker_passes_on_a_gantry(gantry_failures, trial):
    assert gantry_failures(trial, lambda run: run) == {}


def positions(change):
    return lambda run: with_track(run, position_mm=BEAD_MM + change(run.track.position_mm - BEAD_MM))


def every_third_lost(offset_mm):
    return np.where((np.arange(len(offset_mm)) % 3 == 0)[:, None], np.nan, offset_mm)


def one_far_off(offset_mm):
    return offset_mm + 4 * (np.arange(len(offset_mm)) == 100)[:, None]


def lingering(run):
    return replace(run, beam_on_s=run.beam_on_s + np.array([0, 0.6]))


DEFECTS = {
    "z has the wrong sign": ("static", positions(lambda mm: mm * (1, 1, -1)), ["z +5 mm", "z −5 mm"]),
    "x and y are swapped": ("static", positions(lambda mm: mm[:, [1, 0, 2]]), ["x +5", "x −5", "y +5", "y −5"]),
    "frames are lost": ("static", positions(every_third_lost), ["Exposures with a position"]),
    "the daemon is slow": ("latency", lambda run: with_track(run, latency_ms=run.track.latency_ms + 100), ["End-to"]),
    "it stalls now and then": (
        "latency",
        lambda run: with_track(run, latency_ms=run.track.latency_ms + 200 * (run.track.time_s % 5 < 0.2)),
        ["Decisions that arrive"],
    ),
    "positions are a frame old": ("latency", positions(lambda mm: np.roll(mm, 1, axis=0)), ["Lag of positions"]),
    "the scale is wrong": ("latency", positions(lambda mm: 0.85 * mm), ["Error in the range"]),
    "nothing is forecast": ("latency", lambda run: with_track(run, predicted_mm=run.track.position_mm), ["Forecast"]),
    "y is biased": (
        "breathing",
        positions(lambda mm: mm + np.array([0, -1.2, 0])),
        ["Mean error in y"],
    ),
    "x is noisy": (
        "breathing",
        positions(lambda mm: mm + np.outer((-1) ** np.arange(len(mm)), [1.2, 0, 0])),
        ["SD in x"],
    ),
    "one position is far off": ("breathing", positions(one_far_off), ["Largest"]),
    "the gate ignores the window": ("breathing", lambda run: with_gate(run, True), ["Beam on over 2 mm"]),
    "the gate never opens": ("breathing", lambda run: with_gate(run, False), ["Time in the window"]),
    "the correction is backwards": (
        "set-up",
        lambda run: with_track(run, couch_correction_mm=-run.track.couch_correction_mm),
        ["Correction in x", "Correction in y", "Correction in z"],
    ),
    "the gate follows the tumour": ("set-up", lambda run: with_gate(run, True), ["Beam on over 2 mm"]),
    "the hold is late": ("interruption", lingering, ["Images stop: time to", "Images freeze: time to", "Views"]),
    "there was no beam to hold": (
        "interruption",
        lambda run: with_gate(run, False),
        ["Images stop: beam on", "Images freeze: beam on", "Views are blocked: beam on", "Beam on again"],
    ),
}


@pytest.mark.parametrize("name", DEFECTS)
def test_a_defect_fails_its_own_checks_and_no_others(failures, name):
    trial, defect, expected = DEFECTS[name]
    failed = failures(trial, defect)
    assert len(failed) == len(expected), failed
    assert all(map(str.startswith, failed, expected)), failed


def blaming_the_anatomy(run):
    return with_track(run, reasons=[("wrong_anatomy",)] * len(run.track.time_s))


def blind_throughout(run):
    return with_track(run, reasons=[("blind_sector",)] * len(run.track.time_s))


def wrong_while_learning(run):
    learning = run.track.time_s < 30
    bound_mm = np.where(learning, 20, run.track.position_uncertainty_mm)
    return with_track(run, position_mm=run.track.position_mm + 9 * learning[:, None], position_uncertainty_mm=bound_mm)


GANTRY_DEFECTS = {
    "z has the wrong sign": ("static", positions(lambda mm: mm * (1, 1, -1)), ["+5, −3, +7", "−5, +3, −7"]),
    "x and y are swapped": ("static", positions(lambda mm: mm[:, [1, 0, 2]]), ["+5, −3, +7", "−5, +3, −7"]),
    "the bound claims too much": (
        "breathing",
        lambda run: with_track(run, position_uncertainty_mm=run.track.position_uncertainty_mm / 10),
        ["Positions within"],
    ),
    "every angle is called blind": ("breathing", blind_throughout, ["Exposures with a position"]),
    "none: the set-up arc is off, and says so": ("breathing", wrong_while_learning, []),
    "the angle is ignored": (
        "angle",
        lambda run: with_gate(run, True),
        ["The angle is missing: time", "The angle jumps: time", "The angle sticks: time", "The source's angle is sent"],
    ),
    "the hold has the wrong name": ("angle", blaming_the_anatomy, ["The source's angle is sent: holds that name"]),
}


@pytest.mark.parametrize("name", GANTRY_DEFECTS)
def test_a_defect_on_a_gantry_fails_its_own_checks_and_no_others(gantry_failures, name):
    trial, defect, expected = GANTRY_DEFECTS[name]
    failed = gantry_failures(trial, defect)
    assert len(failed) == len(expected), failed
    assert all(map(str.startswith, failed, expected)), failed


def test_a_gantrys_tests_keep_clear_of_blind_sectors(tmp_path):
    sectors = (GOOD, Verdict(False, 0.1, 3.0, 9.0, 0.0), GOOD, None, GOOD, GOOD, GOOD, None)  # of 45° each
    tracking = open_bundle(write_spot_bundle(tmp_path, GANTRY_ROOM, sectors=sectors)).manifest.tracking
    judged_deg = clearest_path(tracking).at(np.arange(35, 80))
    assert 180 <= judged_deg.min() < judged_deg.max() < 315


@pytest.mark.parametrize("trial", ["static", "latency", "breathing"])
def test_a_tracker_that_finds_nothing_fails(failures, trial):
    assert "–" in failures(trial, positions(lambda mm: mm * np.nan)).values()


def test_latency_is_measured_from_the_sines_phase(failures):
    failed = failures("latency", lambda run: with_track(run, latency_ms=run.track.latency_ms + 280))
    assert float(failed["End-to-end latency"].removesuffix(" ms")) == pytest.approx(300, abs=5)


def test_the_beam_is_on_from_arrival_until_expiry_or_the_next_decision():
    # Its time, its arrival and its gate. The fourth expires, and the fifth has expired when it arrives.
    told = [(0, 10, True), (50, 60, True), (100, 110, False), (200, 220, True), (400, 600, True), (700, 700, False)]
    arrivals = [(Decision(time_ns=ms * 10**6, gate=gate), arrived_ms * 10**6) for ms, arrived_ms, gate in told]
    assert beam_on_s(arrivals, -(10**9)) == pytest.approx(np.array([[1.01, 1.11], [1.22, 1.35]]))

"""A go, with a trained model, is in tests/test_chain.py."""

import math
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs
from typer.testing import CliRunner

from tests.bead import PLANNED, bead_patient
from tests.spot import GANTRY_ROOM, GOOD, PLANNED_MM, write_spot_bundle, write_spot_model
from tidaltrack.protocol.decision import Sighting
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.store import open_bundle, open_model, seal
from tidaltrack.runtime.settings import Settings, Window
from tidaltrack.trainer.planning.patient import BeamDose, Segment
from tidaltrack.trainer.planning.write import write_planning_set
from tidaltrack.workbench import api
from tidaltrack.workbench.assess.dry_runs import dry_conditions, dry_run, thinned, windows_around
from tidaltrack.workbench.assess.findings import of_angles, of_dry_runs, of_plan
from tidaltrack.workbench.assess.image_rates import image_rates, lowest_serving
from tidaltrack.workbench.assess.imaging import cropped
from tidaltrack.workbench.assess.treatment import gated_s, planned_beam
from tidaltrack.workbench.cli import app
from tidaltrack.workbench.simulate.breathing import Stroke, sine

# 100 MU at 600 a minute take 10 s, in which the gantry could turn 60°. Then 90° take 15 s, though 10 MU take 2 s.
ARC = BeamDose("Arc", (Segment(100, 600, 350, 30), Segment(10, 300, 20, -90)))
NO_RATE = BeamDose("Monaco", (Segment(600, math.nan, 180, 60),))


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    return open_bundle(write_spot_bundle(tmp_path_factory.mktemp("bundle")))


@pytest.fixture(scope="module")
def blind_to_15_deg(tmp_path_factory):
    folder = write_spot_bundle(tmp_path_factory.mktemp("gantry"), GANTRY_ROOM, sectors=(None, *[GOOD] * 23))
    return open_bundle(folder).manifest.tracking


def levels(findings):
    return {each.kind: each.level for each in findings}


def test_a_beam_takes_as_long_as_its_dose_or_its_turn_and_longer_with_a_gate(bundle):
    beam = planned_beam(ARC, bundle.manifest.tracking, None)
    assert (beam.monitor_units, beam.arc_deg, beam.ungated_s, beam.blind) == (110, 120, 25, 0)
    assert gated_s([beam, beam], 0.4) == pytest.approx(125)
    assert levels(of_plan([beam], 0.4)) == {}
    assert levels(of_plan([beam] * 20, 0.4)) == {"long": "warn"}


def test_no_time_is_given_without_a_dose_rate_or_monitor_units(bundle):
    tracking = bundle.manifest.tracking
    for dose, kind in [(NO_RATE, "dose_rate"), (BeamDose("Bare"), "monitor_units")]:
        beams = [planned_beam(each, tracking, None) for each in (ARC, dose)]
        assert math.isnan(gated_s(beams, 0.5))
        assert levels(of_plan(beams, 0.5)) == {kind: "warn"}
    assert planned_beam(NO_RATE, tracking, 1200).ungated_s == 30


def test_a_few_monitor_units_in_a_blind_sector_are_counted_and_the_sector_is_named(blind_to_15_deg):
    beam = planned_beam(BeamDose("Half", (Segment(1200, 600, 270, 180),)), blind_to_15_deg, None)
    [finding] = of_angles([beam], blind_to_15_deg)
    assert finding.level == "warn"
    assert "hidden for 100 MU (8" in finding.text
    assert "avoid 0° to 15°." in finding.text


def test_many_monitor_units_at_blind_angles_are_a_no_go(blind_to_15_deg):
    beam = planned_beam(ARC, blind_to_15_deg, None)
    assert beam.blind == pytest.approx((100 * 15 / 30 + 10 * 15 / 90) / 110)
    assert levels(of_angles([beam], blind_to_15_deg)) == {"blind_angles": "bad"}
    assert planned_beam(NO_RATE, blind_to_15_deg, None).blind == 0


@pytest.mark.parametrize("doses", [[], [NO_RATE, BeamDose("No angles", (Segment(50, 600, math.nan, math.nan),))]])
def test_blind_angles_that_cannot_be_checked_against_the_plan_are_a_caution(bundle, blind_to_15_deg, doses):
    for tracking, expected in [(blind_to_15_deg, {"blind_angles": "warn"}), (bundle.manifest.tracking, {})]:
        assert levels(of_angles([planned_beam(each, tracking, None) for each in doses], tracking)) == expected


def test_a_cropped_panel_shows_each_point_where_the_whole_one_does(blind_to_15_deg):
    view, poses = blind_to_15_deg.views["kv"], [Pose(90), Pose(200)]
    part, left, top = cropped(view, poses)
    for pose in poses:
        whole_px = view.geometry.posed(pose).pixel_from_room([4, -7, 9])
        assert part.posed(pose).pixel_from_room([4, -7, 9]) + np.array([left, top]) == pytest.approx(whole_px)


def test_the_other_windows_keep_the_shape_and_stay_in_range():
    assert [each.size_mm for each in windows_around(Window())] == [2, 3, 5]
    box = Window(half_widths_mm=(1.0, 6.0, 3.0))
    assert [each.size_mm for each in windows_around(box)] == [(1, 4, 2), (1, 6, 3), (1.7, 10, 5)]


def sine_run(bundle, true_mm=(0, 0, 0)):
    """A stroke of 10 mm, seen exactly, by imagers that take `true_mm` for the planned position."""
    conditions, views = dry_conditions(False, 12.4, 10), bundle.manifest.tracking.views
    seen_as, true = (sine(Stroke(np.array(at), np.array([0, -10, 0])), 30, 4) for at in [(0, 0, 0), true_mm])
    seen = []
    for time_s in conditions.frame_times_s:
        pixels = {
            name: view.geometry.pixel_from_room(seen_as.offset_mm(time_s) + PLANNED_MM) for name, view in views.items()
        }
        sightings = {name: Sighting(pixel=tuple(pixel.tolist()), confidence=1) for name, pixel in pixels.items()}
        seen.append((round(time_s * 1e9), Pose(), sightings))
    return dry_run("Sine", bundle, Settings(), true, seen, conditions)


@pytest.fixture(scope="module")
def run(bundle):
    return sine_run(bundle)


def test_a_sine_waves_duty_cycle_and_margin_are_near_their_formulas(run):
    assert run.ungated.distance_mm.p95 == pytest.approx(10 * math.sin(0.95 * math.pi / 2) ** 2, abs=0.1)
    for gated in run.gated:
        radius_mm = gated.window.radius_mm
        assert gated.duty_cycle == pytest.approx(2 / math.pi * math.asin(math.sqrt(radius_mm / 10)), abs=0.06)
        within_mm = 10 * math.sin(0.95 * gated.duty_cycle * math.pi / 2) ** 2
        assert gated.delivery.distance_mm.p95 == pytest.approx(within_mm, abs=0.6)
    assert levels(of_dry_runs([run])) == {}
    assert run.followed.duty_cycle == 1
    # Lagging by the lead and half an image's interval, it errs by a sine of this amplitude.
    assert run.followed.unforecast_mm.p95 == pytest.approx(10 * math.sin(math.pi * 0.45 / 4), abs=0.4)
    assert run.followed.distance_mm.p95 < 1

    brief = replace(run, chosen=replace(run.chosen, duty_cycle=0.1))
    assert levels(of_dry_runs([brief, run])) == {"duty_cycle": "bad"}
    assert levels(of_dry_runs([run, brief])) == {"duty_cycle": "warn"}


def test_a_lower_image_rate_gives_less_dose_and_the_lowest_that_serves_is_marked(bundle, run):
    tracking = bundle.manifest.tracking
    beams = [planned_beam(ARC, tracking, None)]
    assert all(math.isnan(each.fraction_mgy) for each in image_rates([run], tracking, beams, 15))
    views = {
        name: structs.replace(view, geometry=structs.replace(view.geometry, dose_mgy_per_frame=mgy))
        for (name, view), mgy in zip(tracking.views.items(), [0.01, 0.03], strict=True)
    }
    rates = image_rates([run], structs.replace(tracking, views=views), beams, 15)
    assert [each.per_s for each in rates] == pytest.approx([10, 20 / 3, 5])
    assert [each.mgy_per_min for each in rates] == pytest.approx([24, 16, 12])
    assert rates[2].fraction_mgy == pytest.approx((15 + 25 / rates[2].duty_cycle) * 5 * 0.04)
    assert rates[1].duty_cycle == pytest.approx(rates[0].duty_cycle, abs=0.1)
    assert lowest_serving(rates) is rates[-1]
    assert lowest_serving([rates[0], replace(rates[1], overrun_s=0.01), rates[1]]) is rates[0]


def test_the_lower_rates_leave_no_gap_in_which_an_image_goes_stale():
    assert {rate: len(kept) for rate, kept in thinned([*range(12)], 15, 0.3).items()} == {7.5: 6, 5: 4, 3.75: 3}
    assert thinned([*range(6)], 7.5, 0.3) == {5: [0, 1, 3, 4], 3.75: [0, 2, 4]}
    assert thinned([*range(6)], 4, 0.3) == {}


def test_the_beam_is_judged_by_the_truth_and_not_by_the_tracker(bundle):
    run = sine_run(bundle, true_mm=(6, 0, 0))
    assert levels(of_dry_runs([run])) == {"outside": "bad", "accuracy": "warn"}
    assert run.followed.distance_mm.mean == pytest.approx(6, abs=0.2)


def test_a_model_that_cannot_be_exported_gets_a_no_go_page(page, tmp_path):
    write_planning_set(replace(bead_patient(), beams=(replace(NO_RATE, name="<b>1"),)), tmp_path / "planning")
    model = open_model(write_spot_model(tmp_path / "model", identity=PLANNED))
    views, failed = model.tracking.views, structs.replace(GOOD, trackable=False, inconclusive=True)
    tracking = structs.replace(model.tracking, views=views | {"b": structs.replace(views["b"], verdict=failed)})
    seal(tmp_path / "model", structs.replace(model, tracking=tracking, training={"warnings": ["The CT has metal."]}))

    paths = [str(tmp_path / name) for name in ("model", "planning", "page.html")]
    done = CliRunner().invoke(app, ["assess", *paths[:2], "--out", paths[2], "--seconds", "10", "--frame-rate", "4"])

    assert done.exit_code == 3, done.output
    page.goto((tmp_path / "page.html").as_uri())
    assert page.locator("p.bad", has_text="NO-GO").bounding_box()["y"] < 720
    text = page.inner_text("body")
    for words in ("should not gate a beam", "View b alone: INCONCLUSIVE", "The CT has metal.", "--dose-rate", "<b>1"):
        assert words in text
    assert "Following, no forecast" in text
    assert "The dose is unknown" in text
    assert PLANNED.plan_uid in page.locator("dl div", has_text="Plan UID").inner_text()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"mu_per_min": 0}, "--dose-rate is 0"),
        ({"seconds": math.nan}, "--seconds is nan"),
        ({"settings": Settings(image_interval_s=1.0)}, "sparse imaging"),
        ({"out": "report.html"}, "another kind of file"),
    ],
)
def test_bad_input_is_refused_before_the_ct_is_read(bundle, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "report.html").write_text("<!doctype html><title>Session report</title>")
    with pytest.raises(InputError, match=words):
        api.assess(bundle.folder, "no such folder", **options)

import json
import math
import shutil
from unittest.mock import ANY

import pytest
from msgspec.structs import replace

from tests.live import tidaltrack
from tests.spot import IDENTITY
from tests.workbench.evaluate.made import Made
from tidaltrack.protocol.decision import Hold, Sighting
from tidaltrack.protocol.dose import Basis, Dose
from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.evaluate.report import headlines, make_report


def fractions(folder, *changes):
    made = [Made(**{"seconds": 28, "rate_hz": 7, "day": day} | each) for day, each in enumerate(changes)]
    return [each.track(folder / f"fraction-{each.day + 1}.csv") for each in made]


def said(course):
    return {finding.kind: finding.text for finding in course.findings}


def test_a_shrinking_tumour_is_a_trend_and_a_scattered_set_up_is_none(tmp_path):
    changes = [
        {"size_ratio": ratio, "set_up_mm": (x_mm, 0, 0), "period_s": 4}
        for ratio, x_mm in [(1.0, -1.5), (0.95, 1.4), (0.86, -1.0), (0.8, 1.5)]
    ]
    changes[1]["faults"] = ((8, 15, Hold.BLANK_IMAGE),)
    course = make_report(fractions(tmp_path, *changes)[::-1], tmp_path / "course.html")
    assert course.by_fraction["size_percent"] == pytest.approx([100, 95, 86, 80])
    assert course.by_fraction["set_up_x_mm"] == pytest.approx([-1.5, 1.4, -1, 1.5])
    assert course.by_fraction["faults_percent"] == pytest.approx([0, 25, 0, 0], abs=0.1)
    assert said(course) == {
        "faults": "Fraction 2: Faults held the beam for 7.0 s, 25.0% of the session, in 1 event: blank image 7.0 s.",
        "unknown_position": ANY,
        "spread_duty_percent": ANY,
        "spread_faults_percent": "The time lost to faults ranges from 0% in fraction 1 to 25% in fraction 2.",
        "size": "The tumour is now 20% narrower than on the planning CT. Consider a new CT and plan.",
        "trend_size_percent": ("The tumour's size is falling, from 100% in fraction 1 to 80% in fraction 4."),
    }
    assert "blank image 7.0 s" in (tmp_path / "course.html").read_text()


@pytest.mark.parametrize(
    ("sizes", "kinds"),
    [
        ([100, 88, 86], ["trend_size_percent"]),
        ([100, 97, 86], ["trend_size_percent"]),
        ([100, 86, 88], ["trend_size_percent"]),
        ([100, 100, 101, 110], ["trend_size_percent"]),
        ([100, 86, 99], ["spread_size_percent"]),
        ([100, 86], ["spread_size_percent", "few"]),
        ([100, 96, 93], []),
    ],
)
def test_a_change_is_named_whenever_in_the_course_it_comes(tmp_path, sizes, kinds):
    course = make_report(
        fractions(tmp_path, *({"size_ratio": size / 100, "seconds": 6, "rate_hz": 4} for size in sizes))
    )
    assert list(said(course)) == kinds


def test_a_fraction_without_beam_stands_out(tmp_path):
    made = [Made(seconds=8, rate_hz=7, day=day, beam=beam) for day, beam in enumerate([((4, 4.5),), ((4, 4),)])]
    course = make_report([each.recording(tmp_path / f"{each.day}.mcap") for each in made], tmp_path / "course.html")
    assert said(course)["no_beam"] == "Fraction 2: There was no beam. The machine reported none."
    assert "no trend stands out." not in (tmp_path / "course.html").read_text()


def test_the_dose_of_a_course_is_the_sum_and_an_unknown_fraction_is_not_taken_as_none(tmp_path):
    stated, estimated = ({"dose": Dose(0.1, basis), "seconds": 5} for basis in (Basis.STATED, Basis.ESTIMATED))
    paths = fractions(tmp_path, stated, estimated, {"seconds": 5})
    known, partly = make_report(paths[:2]), make_report(paths, tmp_path / "course.html")
    assert known.imaging_dose.total_mgy == pytest.approx(2 * 2 * 35 * 0.1)
    assert partly.by_fraction["dose_mgy"] == pytest.approx([7, 7, math.nan], nan_ok=True)
    assert "at least 14.0 mGy (air kerma, stated by the imager, estimated from kV and mAs)" in headlines(partly)[-1]
    assert (
        "35 stated by the imager, 35 estimated from kV and mAs, 35 not known" in (tmp_path / "course.html").read_text()
    )


def test_a_replays_track_and_its_recording_are_one_session(tmp_path):
    class Seen(Made):
        def decisions(self):
            for time_s, each in super().decisions():
                seen = Sighting(pixel=(float(time_s), 10.0 + self.day), confidence=1)
                yield time_s, replace(each, sightings=dict.fromkeys(each.sightings, seen))

    track = Seen(seconds=5).track(tmp_path / "track.csv")
    track.write_text(track.read_text().replace("\n17672256", "\n"))  # a replay's track has its files' times
    with pytest.raises(InputError, match="the same session"):
        make_report([track, Seen(seconds=4).recording(tmp_path / "same.mcap")])
    assert "same_images" not in said(make_report([track, Seen(seconds=5, day=1).recording(tmp_path / "next.mcap")]))
    assert "same_images" in said(make_report([track, shutil.copy(track, tmp_path / "copy.csv")]))


def test_trends_begin_again_with_a_new_plan(tmp_path):
    plans = [replace(IDENTITY, plan_uid=uid) for uid in ("1.1", "1.1", "1.1", "1.2")]
    changes = [{"size_ratio": ratio, "identity": plan} for ratio, plan in zip([1, 0.9, 0.8, 1], plans, strict=True)]
    assert list(said(make_report(fractions(tmp_path, *changes)))) == ["size", "new_plan", "few"]  # in fraction 3


def test_a_steady_set_up_error_is_named(tmp_path):
    course = make_report(fractions(tmp_path, *[{"set_up_mm": (0, -3, 1)}] * 3))
    assert "mean set-up offset is x +0.0, y −3.0, z +1.0 mm" in said(course)["set_up"]


@pytest.mark.parametrize(
    ("change", "words"), [({"patient_id": "X"}, "different patients"), ({"target": "X"}, "targets")]
)
def test_two_tumours_are_never_mixed(tmp_path, change, words):
    with pytest.raises(InputError, match=words):
        make_report(fractions(tmp_path, {}, {}, {"identity": replace(IDENTITY, **change)}), tmp_path / "course.html")
    assert not (tmp_path / "course.html").exists()


def test_a_session_counts_once_and_must_name_its_patient(tmp_path):
    one, other = fractions(tmp_path, {}, {})
    with pytest.raises(InputError, match="the same session"):
        make_report([one, Made(seconds=5).recording(tmp_path / "session.mcap")])
    with pytest.raises(InputError, match="one --truth for each"):
        make_report([one, other], truths=[one])
    other.write_text("".join(",".join(line.split(",")[:13]) + "\n" for line in other.read_text().splitlines()))
    with pytest.raises(InputError, match="does not name its patient"):
        make_report([one, other])


def test_undated_tracks_keep_the_order_of_their_numbers(tmp_path):
    (track,) = fractions(tmp_path, {})
    track.write_text(track.read_text().replace("\n17672256", "\n"))
    paths = [tmp_path / name / "track.csv" for name in ("day1", "day10", "day2")]
    for path in paths:
        path.parent.mkdir()
        shutil.copy(track, path)
    names = [each.figures.name for each in make_report(paths).sessions]
    assert names == ["day1/track.csv", "day2/track.csv", "day10/track.csv"]
    with pytest.raises(InputError, match="given twice"):
        make_report([track, track])


@pytest.mark.parametrize("count", [1, 3])
def test_json_is_all_that_is_printed_and_an_unknown_figure_is_null(tmp_path, count):
    done = tidaltrack("report", *fractions(tmp_path, *[{}] * count), "--json", "--out", tmp_path / "report.html")
    printed = json.loads(done.stdout, parse_constant=pytest.fail)
    assert len(printed["sessions"]) == count
    figures, unknown = (printed["sessions"][0][key] for key in ("figures", "unknown"))
    assert figures["motion"]["period_s"] == pytest.approx(4, abs=0.02)
    assert (figures["identity"]["patient_id"], figures["began"]) == ("SPOT-1", "2026-01-01T00:00:00Z")
    assert (figures["size_ratio"], unknown["size"]) == (None, "it was not measured for long enough")
    assert (tmp_path / "report.html").exists()

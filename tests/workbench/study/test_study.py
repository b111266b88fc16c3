"""Whole studies in real processes, with models that need no training."""

import csv
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from tests.live import TIDALTRACK, tidaltrack, until
from tests.spot import GANTRY_ROOM, IDENTITY, PLANNED_MM, ROOM, spot_frame, write_spot_model
from tidaltrack.protocol.geometry import Pose
from tidaltrack.protocol.room import room_text
from tidaltrack.runtime.settings import Settings
from tidaltrack.workbench import api
from tidaltrack.workbench.study.cohort import cohort_rows
from tidaltrack.workbench.study.outcome import Outcome, Score, Trained
from tidaltrack.workbench.study.run import core_shares
from tidaltrack.workbench.study.table import read_study
from tidaltrack.workbench.study.worker import Effort, Job, Worker

SECRET = "Quixote"  # it is in every name, path and identifier
TIME_S, ANGLES_DEG = np.arange(20) / 10, 28 + np.arange(20) / 5
POINTS_MM = np.add(PLANNED_MM, np.outer(np.sin(TIME_S), [0.2, -2, 0.5]))
TABLE = f"""patient,study_name,model,planning,room,fraction,frames_a,frames_b,frames,frame_times,truth,truth_offset
{SECRET} 1,=1+1,@/fixed,,,{SECRET}'s Monday,@/a.npy,@/b.npy,,@/times.csv,@/marker.csv,0 10 0
{SECRET} 1,,,,,Tuesday,@/a.npy,@/lost.npy,,@/times.csv,,
{SECRET} 2,<img src=x>,,@/no-ct,room.toml,1,@/c.npy,@/d.npy,,@/times.csv,,
{SECRET} 3,,@/gantry,,,4,,,@/kv.npy,@/times.csv,@/clicks.csv,
""".replace("@", SECRET)


def save(path, header, *columns):
    np.savetxt(path, np.column_stack([TIME_S, *columns]), "%.4f", ",", header=f"time_s,{header}", comments="")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    data, who = folder / SECRET, replace(IDENTITY, patient_id=SECRET, plan=SECRET, target=SECRET)
    write_spot_model(data / "fixed", identity=who)
    write_spot_model(data / "gantry", GANTRY_ROOM, who)
    shots = list(zip(POINTS_MM, map(Pose, ANGLES_DEG), strict=True))
    for name, view in (ROOM | GANTRY_ROOM).items():
        poses = [(at, pose if view.on_gantry else Pose()) for at, pose in shots]
        np.save(data / f"{name}.npy", [spot_frame(view, at, rng, pose) for at, pose in poses])
    save(data / "times.csv", "gantry_deg", ANGLES_DEG)
    save(data / "marker.csv", "x_mm,y_mm,z_mm", np.add(POINTS_MM, [0, 11.5, 0]))
    clicks_px = [GANTRY_ROOM["kv"].posed(pose).pixel_from_room(at) for at, pose in shots]
    save(data / "clicks.csv", "u_px,v_px", clicks_px + np.outer(ANGLES_DEG >= 30, [0, 10]))
    (folder / "room.toml").write_text(room_text(ROOM))
    (folder / "study.csv").write_text(TABLE)
    return folder


@pytest.fixture(scope="module")
def finished(folder):
    """It is killed once the first patient has a track, and then run again."""
    words = ["study", folder / "study.csv", "--target", "GTV", "--out", folder / "out"]
    with subprocess.Popen([*TIDALTRACK, *words, "--jobs", "1"], process_group=0) as first:
        try:
            (stamp,) = until(lambda: list(folder.glob("out/patients/*/fraction-1/.track.csv-inputs")))
            until(stamp.read_text)
        finally:
            os.killpg(first.pid, signal.SIGKILL)
    return tidaltrack(*words)


def test_it_goes_on_where_it_was_killed_and_a_failure_stops_nothing_else(folder, finished):
    assert finished.returncode == 1, finished.stderr
    assert "=1+1, fraction 1: tracking" not in finished.stdout
    assert "P01, fraction 4: tracking" in finished.stdout
    rows = list(csv.DictReader((folder / "out/cohort.csv").open()))
    fractions = [row for row in rows if row["level"] == "fraction"]
    assert [[row[name] for name in ("study_name", "fraction", "truth", "failed_while")] for row in fractions] == [
        ["'=1+1", "1", "in 3D", ""],
        ["'=1+1", "2", "", "tracking"],
        ["<img src=x>", "1", "", "reading the CT or the model"],
        ["P01", "4", "in the image", ""],
    ]
    assert float(fractions[0]["mean_error_mm"]) == pytest.approx(1.5, abs=0.2)
    angles = {row["gantry_from_deg"]: float(row["mean_error_mm"]) for row in rows if row["level"] == "patient_angle"}
    assert angles == pytest.approx({"0": 0, "30": 4}, abs=0.4)
    assert "lost.npy" in (folder / "out/patients/%3D1%2B1/errors.txt").read_text()


@pytest.mark.usefixtures("finished")
def test_what_is_published_names_nobody_and_keeps_text_as_text(folder, page):
    for name in ("cohort.html", "cohort.csv"):
        text = (folder / "out" / name).read_text().lower()
        assert [word for word in (SECRET.lower(), "tuesday", folder.name, ".npy") if word in text] == []
    page.goto((folder / "out/cohort.html").as_uri())
    assert page.locator("img").count() == 0
    failed = page.locator("p.bad", has_text="Failed")
    assert "<img src=x>, while reading the CT or the model; =1+1 in fraction 2, while tracking" in failed.inner_text()
    assert failed.bounding_box()["y"] < 700


def test_a_step_is_done_again_only_when_its_inputs_change(folder, tmp_path, monkeypatch):
    def stages(steps):
        (patient,) = read_study(tmp_path / "study.csv", "GTV", str(folder / "room.toml"))[0]
        said = []
        Worker(Job(patient, tmp_path, tmp_path / "out", Effort(steps=steps), Settings()), said.append).run()
        assert [type(each) for each in said[-1:]] == [Score]
        return [each.stage.name for each in said if hasattr(each, "stage")]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(api, "load_plan", lambda *given: None)
    monkeypatch.setattr(
        api, "train", lambda plan, room, out, steps, **_: write_spot_model(out, room, planned_mm=(0, 0, steps))
    )
    Path("ct").mkdir()
    save("times.csv", "gantry_deg", ANGLES_DEG)
    frames = ",".join(str(folder / SECRET / f"{view}.npy") for view in ROOM)
    Path("study.csv").write_text(f"patient,planning,frames_a,frames_b,frame_times\nA,ct,{frames},times.csv")
    everything = ["READING", "TRAINING", "EXPORTING", "TRACKING", "SCORING"]
    assert stages(1) == everything
    assert stages(1) == ["SCORING"]
    save("times.csv", "gantry_deg", 1 + ANGLES_DEG)
    assert stages(1) == ["TRACKING", "SCORING"]
    assert stages(2) == everything
    Path("ct/RS.dcm").write_text("a new contour")
    assert stages(2)[:2] == everything[:2]


def test_no_two_trainings_have_the_same_core(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3, 8})
    assert core_shares(2, 9) == [{0, 2, 8}, {1, 3}]
    assert core_shares(9, 9) == [{0}, {1}, {2}, {3}, {8}]
    assert core_shares(None, 1) == [{0, 1, 2, 3, 8}]


def test_fractions_are_pooled_by_their_size_and_kinds_of_truth_are_kept_apart():
    def score(number, truth, seconds, duty_cycle, errors_mm):
        errors_mm, angles_deg = np.array(errors_mm), np.full(len(errors_mm), 359.0)
        answered = np.isfinite(errors_mm)
        return Score(
            number, truth, "", seconds, 0, duty_cycle, 0, angles_deg, answered, answered, angles_deg, errors_mm
        )

    scores = [
        score(1, "in 3D", 30, 0.2, [1, np.nan, 4]),
        score(2, "in 3D", 10, 0.6, [1]),
        score(3, "along y", 5, 1, [9]),
    ]
    rows = cohort_rows([Outcome("A", [1, 2, 3], Trained("go", 1, False), scores)])
    whole, along = (row for row in rows if row.level == "patient")
    figures = whole.answered, whole.duty_cycle, whole.mean_error_mm, whole.within_2mm, whole.over_2mm
    assert figures == pytest.approx((0.75, 0.3, 2, 0.5, 0.25))
    assert along.mean_error_mm == 9
    assert [(row.gantry_from_deg, row.truths) for row in rows if row.level == "cohort_angle"] == [(330, 4), (330, 1)]

import re
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from tests.bead import PLANNED, bead_patient, write_bead_bundle
from tests.live import ready_settings, tidaltrack
from tests.spot import IDENTITY, ROOM, write_spot_bundle
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.room import room_text
from tidaltrack.protocol.store import open_bundle
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.trainer.planning.write import write_planning_set
from tidaltrack.workbench.files.as_trained import same_plan
from tidaltrack.workbench.qa.commission import Scope, commission
from tidaltrack.workbench.simulate.as_planned import check_same_plan, load_as_planned


def test_a_bundle_for_a_room_that_has_since_moved_fails_through_a_live_daemon(tmp_path):
    write_planning_set(bead_patient(), tmp_path / "planning")
    moved = np.eye(4) + 2 * np.eye(4, k=3)  # the imagers see everything 2 mm further along x
    tables = [
        f"[views.{name}]\nshape = {list(view.shape)}\nmatrix = {(view.projection @ moved).tolist()}\n"
        for name, view in ROOM.items()
    ]
    (tmp_path / "room.toml").write_text("\n".join(tables))
    write_bead_bundle(tmp_path / "bundle")

    done = tidaltrack("qa", "bundle", "planning", "--room", "room.toml", "--only", "Static", cwd=tmp_path)

    assert done.returncode == 1, done.stderr
    errors_mm = re.findall(r"FAIL  .*3D error: ([\d.]+) mm", done.stdout)
    assert list(map(float, errors_mm)) == pytest.approx([2] * 7, abs=0.3), done.stdout + done.stderr
    page = (tmp_path / "qa.html").read_text()
    assert ">FAIL: " in page
    assert "Left out: latency, breathing, set-up, interruption." in page


@pytest.mark.parametrize(
    ("changes", "room", "words"),
    [
        ({"identity": structs.replace(IDENTITY, patient_id="OTHER")}, None, "another patient"),
        ({"isocentre_mm": np.array([0, 3.0, 0])}, None, "3.0 mm from where"),
        ({}, {"a": ROOM["a"], "c": ROOM["b"]}, "other views"),
    ],
)
def test_a_planning_set_or_room_that_is_not_the_bundles_is_refused(tmp_path, changes, room, words):
    bundle, scope = open_bundle(write_bead_bundle(tmp_path / "b")), Scope(tmp_path / "qa.html", [], None, room, None)
    with pytest.raises(InputError, match=words):
        commission(bundle, replace(bead_patient(), **changes), scope, print)
    assert not scope.out.exists()


@pytest.mark.parametrize(
    ("changes", "same"),
    [
        ({"plan_uid": "", "isocentre_mm": None, "couch_deg": None}, True),  # as version 1 stored it
        ({"plan_uid": "", "isocentre_mm": (0.04, 0, 0), "couch_deg": 359.95}, True),
        ({"plan_uid": "2.25.2"}, False),
        ({"isocentre_mm": (0, 1, 0)}, False),
        ({"couch_deg": 10}, False),
        ({"plan": "Plan 2"}, False),
    ],
)
def test_plans_differ_only_in_what_both_know(changes, same):
    other = structs.replace(PLANNED, **changes)
    assert same_plan(PLANNED, other) == same_plan(other, PLANNED) == same


def test_the_planning_set_is_read_with_the_isocentre_that_the_bundle_was_fitted_to(tmp_path):
    write_planning_set(bead_patient(), tmp_path / "planning")
    moved = structs.replace(PLANNED, plan="", plan_uid="", isocentre_mm=(3.0, 0.0, 0.0))
    tracking = open_bundle(write_spot_bundle(tmp_path / "b", identity=moved, planned_mm=(-2, 2, -1))).manifest.tracking
    patient = load_as_planned(tmp_path / "planning", tracking, Choices())
    check_same_plan(tmp_path / "b", tracking, patient)
    assert patient.isocentre_mm.tolist() == [3, 0, 0]


def test_a_bundle_that_the_daemon_would_refuse_is_not_commissioned(tmp_path):
    bundle, scope = (
        write_bead_bundle(tmp_path / "b"),
        Scope(tmp_path / "q.html", [], ready_settings(tmp_path), None, None),
    )
    (tmp_path / "room.toml").write_text(room_text({"a": ROOM["b"], "b": ROOM["a"]}))
    with pytest.raises(InputError, match=r"^\S+ is for another calibration"):
        commission(open_bundle(bundle), bead_patient(), scope, print)


def test_a_test_that_does_not_exist_is_refused(tmp_path):
    with pytest.raises(InputError, match='no test "statik"'):
        Scope(tmp_path / "qa.html", ["statik"], None, None, None)


def test_the_angle_cannot_be_tested_in_a_fixed_room(tmp_path):
    bundle, scope = (
        open_bundle(write_bead_bundle(tmp_path / "b")),
        Scope(tmp_path / "q.html", ["angle"], None, None, None),
    )
    with pytest.raises(InputError, match="needs a view on the gantry"):
        commission(bundle, bead_patient(), scope, print)

import gzip
import re
import socket
import subprocess

import numpy as np
import pydicom
import pytest
from pydicom import uid

from tests.live import PATIENCE_S
from tests.trainer.planning.clinic import CENTRE, HU, Clinic, Z, centroid, set_pixels
from tests.workbench.bridges.running import bridge, installed
from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.load import Choices, load_patient
from tidaltrack.workbench.bridges.dicom.completeness import verdicts
from tidaltrack.workbench.bridges.dicom.server import IDLE_S
from tidaltrack.workbench.bridges.dicom.store import open_store


@pytest.fixture
def clinic(tmp_path):
    (tmp_path / "sent").mkdir()
    return Clinic(tmp_path / "sent")


def dcmtk(program, port, *arguments, called="TIDALTRACK"):
    # By its path, because pynetdicom installs programs of the same names.
    command = [installed(f"/usr/bin/{program}", "dcmtk"), "-v", "-aec", called, "127.0.0.1", port, *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE_S)


def stored(folder):
    return {pydicom.dcmread(path).SOPInstanceUID: path for path in folder.glob("*/*.dcm")}


def test_two_patients_pushed_together_are_sorted_and_one_can_be_trained_on(clinic, tmp_path):
    images = clinic.whole(clinic.phases(0, 50)[1])
    clinic.add("OT", "1.2.246.352.70.1.70", PatientName="Hidden^Name")  # a vendor's own kind of file
    other = clinic.ct(PatientID="../../Hidden", PatientName="Hidden^Name")
    paths, inbox = clinic.save(), tmp_path / "inbox"
    late = paths.pop(6)
    with bridge(tmp_path / "log", "receive", inbox) as running:
        port = running.port("on")
        assert dcmtk("echoscu", port).returncode == 0
        assert dcmtk("dcmsend", port, "--no-uid-checks", *sorted(paths)).returncode == 0
        files = stored(inbox)  # each was there before it was acknowledged
        assert len(files) == len(paths)
        folder, others = (files[each[-1].SOPInstanceUID].parent for each in (images, other))
        running.says(rf"{folder} is incomplete.\n  It lacks 1 of the 6 CT slices")
        running.says(rf"{others} is incomplete.\n  It lacks a plan.*\n  It lacks a structure set")
        assert dcmtk("storescu", port, "--propose-implicit", late).returncode == 0
        running.says(rf"{folder} is whole: a plan, its structure set, and 12 CT slices in 2 series")

    assert not re.search("Hidden|P1", running.log.read_text() + "".join(map(str, inbox.rglob("*"))))
    assert sorted(tmp_path.iterdir()) == [inbox, running.log, clinic.folder]
    assert not any(path.stat().st_mode & 0o007 for path in [inbox, folder, *files.values()])
    patient = load_patient(folder, "GTV", Choices())
    assert centroid(patient) == pytest.approx(CENTRE)
    assert patient.phases[1].hu.values == pytest.approx(HU + 50)


def test_strangers_and_files_past_the_limits_are_refused(clinic, tmp_path):
    small, middling, large = clinic.ct(levels=Z[:3])
    set_pixels(middling, np.zeros((200, 200), "u2"))
    set_pixels(large, np.zeros((400, 400), "u2"))
    paths, inbox = clinic.save(), tmp_path / "inbox"
    options = "--allow", "TPS@127.0.0.1", "--max-file-mb", 0.2, "--max-gb", 50e-6
    with bridge(tmp_path / "log", "receive", inbox, *options) as running:
        port = running.port("on")
        with socket.create_connection(("127.0.0.1", port), PATIENCE_S, ("127.0.0.2", 0)) as stranger:
            assert stranger.recv(1) == b""
        assert "Calling AE Title Not Recognized" in dcmtk("storescu", port, paths[0]).stderr
        assert "Called AE Title Not Recognized" in dcmtk("storescu", port, "-aet", "TPS", paths[0], called="X").stderr
        assert "OutOfResources" in dcmtk("storescu", port, "-aet", "TPS", paths[1]).stderr
        assert "Success" not in dcmtk("storescu", port, "-aet", "TPS", paths[2]).stderr
        assert "Success" in dcmtk("storescu", port, "-aet", "TPS", "--propose-deflated", "+C", paths[0]).stderr
        for words in ("from 127.0.0.2", "Set its destination's title", "raise --max-gb", "over 0.2 MB"):
            running.says(words)
        with socket.create_connection(("127.0.0.1", port)) as stalled:
            stalled.sendall(b"\1\0\0\0\0\x50")
            assert dcmtk("echoscu", port, "-aet", "TPS").returncode == 0
            running.process.terminate()
            running.process.wait(IDLE_S / 2)
    assert list(stored(inbox)) == [small.SOPInstanceUID]
    assert "Traceback" not in running.log.read_text()


def test_a_file_that_comes_again_is_kept_once_and_a_changed_one_loses_nothing(clinic, tmp_path):
    clinic.whole()
    files, inbox = [path.read_bytes() for path in clinic.save()], tmp_path / "inbox"
    with open_store(inbox, 1e9) as store:
        ((folder, replaced),) = {store.add(data) for data in files}
        with pytest.raises(InputError, match="Another"), open_store(inbox, 1e9):
            pass
    with open_store(inbox, 1e9) as store:
        assert {store.add(data) for data in files} == {(folder, replaced)} == {(folder, False)}
        assert store.add(files[-1].replace(b"Plan", b"Next")) == (folder, True)
    assert len(list(folder.iterdir())) == len(files) + 1
    assert gzip.decompress(next(folder.glob("replaced-*")).read_bytes()) == files[-1]
    assert load_patient(folder, "GTV", Choices()).identity.plan == "Next"


def test_a_file_that_is_cut_short_leaves_nothing(clinic, tmp_path):
    clinic.ct()
    data = clinic.save()[0].read_bytes()
    with open_store(tmp_path / "inbox", 1e9) as store:
        for size in (200, len(data) - 2):
            with pytest.raises(InputError, match="damaged or incomplete"):
                store.add(data[:size])
    assert [path.name for path in (tmp_path / "inbox").iterdir() if path.name != ".lock"] == []


def test_patients_without_an_id_are_kept_apart_and_one_who_was_moved_away_starts_again(clinic, tmp_path):
    for name in "AB":
        clinic.add("CT", uid.CTImageStorage, PatientID="", PatientName=name)
    first, second = (path.read_bytes() for path in clinic.save())
    with open_store(tmp_path / "inbox", 1e9) as store:
        folder, _ = store.add(first)
        assert store.add(second)[0] != folder
        folder.rename(tmp_path / "moved")
        assert [path.read_bytes() for path in store.add(first)[0].iterdir()] == [first]


@pytest.mark.parametrize(
    ("lost", "words"),
    [
        (
            [],
            "is whole: .* 24 CT slices in 4 series.\n  The phases are 0%, 25%, 50%, 75%.$",
        ),
        ([25], "lacks a plan"),
        ([24], "lacks a structure set .RTSTRUCT. for the plan.$"),
        ([12, 17], "lacks 2 of the 6 CT slices"),
        ([5], r"lacks slices of the 0% phase .*, which has 5 where another phase has 6.$"),
        (range(18, 24), "lacks the phases between 50% and 0%.$"),
        ([*range(12), *range(18, 24)], "is whole.*\n  Only the 50% phase"),
        (range(24), "lacks 6 of the 6"),
    ],
)
def test_it_says_what_a_set_lacks(clinic, lost, words):
    clinic.whole(clinic.phases(0, 25, 50, 75)[2])
    paths = clinic.save()
    for index in lost:
        paths[index].unlink()
    (verdict,) = verdicts(clinic.folder)
    assert re.search(words, verdict)
    assert ("is whole" in verdict) == ("is whole" in words)


@pytest.mark.parametrize(("lost", "words"), [(2, "A slice is missing"), (0, "none is missing from an end")])
def test_a_structure_set_that_lists_no_slices_cannot_vouch_for_them(clinic, lost, words):
    clinic.whole()
    study = clinic.unsaved[-2].ReferencedFrameOfReferenceSequence[0].RTReferencedStudySequence[0]
    study.RTReferencedSeriesSequence[0].ContourImageSequence = []
    clinic.save()[lost].unlink()
    assert words in verdicts(clinic.folder)[0]


def test_a_new_plan_needs_its_own_structure_set(clinic):
    clinic.plan(on=clinic.structures(clinic.whole()))
    clinic.save()[-2].unlink()
    assert sorted("is whole" in verdict for verdict in verdicts(clinic.folder)) == [False, True]

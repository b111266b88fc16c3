import csv
from dataclasses import replace

import numpy as np
import pytest

from tidaltrack.protocol.decision import Decision, Hold, Mode, Sighting
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import Identity
from tidaltrack.workbench.files.session import Exposure
from tidaltrack.workbench.files.track import Setup, read_track, write_track

IDENTITY = Identity("=1+1", 'Plan "A"; 2, Ü', "GTV", "2.25.10", (-61.0, 12.5, 140.0), 270.0)
SETUP = Setup(IDENTITY, "0012e4", (1.0, 2.0, -3.0), 400.0, (2.0, 4.0, 3.0))
EXPOSURES = [Exposure(0, "0.0000"), Exposure(66_700_000, "0.0667"), Exposure(133_300_000, "0.1333")]
SEEN = Decision(
    time_ns=1_000_000,
    exposure_ns=1_000_000,
    sightings={
        "kV-1": Sighting(pixel=(10.5, 20.25), confidence=0.9, size_ratio=0.8),
        "b": Sighting(fault=Hold.JUMP, hint="flipped"),
    },
    mode=Mode.ONE_VIEW,
    position_mm=(1, -2, 3),
    predicted_mm=(4, 5, np.nan),
    gate=True,
)
HELD = Decision(time_ns=133_300_000, exposure_ns=133_300_000, reasons=(Hold.COUGH, Hold.JUMP))


@pytest.fixture
def path(tmp_path):
    with write_track(tmp_path / "track.csv", ["kV-1", "b"], EXPOSURES, SETUP) as track:
        for decision in [Decision(time_ns=0), SEEN, SEEN, HELD]:
            track.add(decision, latency_ms=7.5)
    return tmp_path / "track.csv"


def test_each_exposure_has_one_row_with_the_fixed_columns_first(path):
    assert [",".join(row[:13]) for row in csv.reader(path.read_text().splitlines())] == [
        "time_s,kV-1_u_px,kV-1_v_px,b_u_px,b_v_px,x_mm,y_mm,z_mm,"
        "predicted_x_mm,predicted_y_mm,predicted_z_mm,gate,reasons",
        "0.0000,10.5000,20.2500,,,1.0000,-2.0000,3.0000,4.0000,5.0000,,1,",
        "0.0667,,,,,,,,,,,0,no_decision",
        "0.1333,,,,,,,,,,,0,cough|jump",
    ]


def test_a_name_is_no_formula_in_a_spreadsheet_and_reads_back_whole(path):
    assert next(csv.DictReader(path.read_text().splitlines()))["patient_id"] == "'=1+1"
    assert read_track(path).setup == SETUP


def test_a_track_reads_back(path):
    track = read_track(path)
    assert track.gate.tolist() == [True, False, False]
    assert track.reasons == [(), ("no_decision",), ("cough", "jump")]
    assert track.pixels["kV-1"][0].tolist() == [10.5, 20.25]
    assert (track.faults["b"][0], track.hints) == ("jump", ["View b: flipped"])
    np.testing.assert_array_equal(track.size_ratio, [0.8, np.nan, np.nan])
    np.testing.assert_array_equal(track.latency_ms, [7.5, np.nan, 7.5])


def test_a_recording_gives_unix_seconds(tmp_path):
    with write_track(tmp_path / "track.csv", ["a"], None, SETUP) as track:
        track.add(Decision(time_ns=0, exposure_ns=1_798_700_000_066_700_001))
    assert (tmp_path / "track.csv").read_text().splitlines()[1].startswith("1798700000.066700001,")


def test_an_exposure_that_another_view_overtook_keeps_its_row(tmp_path):
    with write_track(tmp_path / "track.csv", ["a"], None, SETUP) as track:
        for time_ms, exposure_ms in [(100, 100), (100, 60), (100, 101), (2000, 2000)]:
            track.add(Decision(time_ns=time_ms * 10**6, exposure_ns=exposure_ms * 10**6))
    assert read_track(tmp_path / "track.csv").time_s.tolist() == [0.06, 0.1, 2]


def test_a_failure_leaves_the_earlier_file_as_it_was(path):
    before = path.read_bytes()
    with pytest.raises(KeyboardInterrupt), write_track(path, ["a"], EXPOSURES, SETUP):
        raise KeyboardInterrupt
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (",gate,", ",beam,", "no gate"),
        (",0,cough", ",2,cough", "line 4: the gate"),
        ("0.1333", "0.0667", "line 4: the time"),
        ("270.0000,0,1", "270.0000,0,2", "later tidaltrack"),
        ("0012e4", "other", "one patient, bundle"),
        ("2.25.10", "2.25.11", "one patient, bundle"),
        ("270.0000", "", "one patient, bundle"),
    ],
)
def test_an_altered_track_is_refused(path, old, new, message):
    path.write_text(path.read_text().replace(old, new, 1))
    with pytest.raises(InputError, match=message):
        read_track(path)


def saved_by_a_spreadsheet(folder, patient_id, shown_id, encoding="utf-8-sig", delimiter=";"):
    """With decimal commas and no spare zeros."""
    setup = replace(SETUP, identity=Identity(patient_id, "Plan", "GTV"))
    with write_track(path := folder / "track.csv", ["kV-1", "b"], EXPOSURES, setup) as track:
        track.add(SEEN)
    rows = [
        [
            shown_id if cell == patient_id else f"{float(cell):g}".replace(".", ",") if "." in cell else cell
            for cell in row
        ]
        for row in csv.reader(path.read_text().splitlines())
    ]
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)
    return path


@pytest.mark.parametrize(
    "form", [("PRÜF-1", "PRÜF-1"), ("PRÜF-1", "PRÜF-1", "utf-16", "\t"), ("P-1", "P-1", "cp1252"), ("00712", "712")]
)
def test_a_track_that_a_spreadsheet_saved_reads_back(tmp_path, form):
    track = read_track(saved_by_a_spreadsheet(tmp_path, *form))
    assert (track.setup.identity.patient_id, track.pixels["kV-1"][0].tolist()) == (form[0], [10.5, 20.25])


@pytest.mark.parametrize(
    ("form", "message"), [(("PRÜF-1", "PRÜF-1", "cp1252"), "UTF-8"), (("123456789012", "1,23457E+11"), "rounded")]
)
def test_a_patients_id_that_a_spreadsheet_spoiled_is_refused(tmp_path, form, message):
    with pytest.raises(InputError, match=message):
        read_track(saved_by_a_spreadsheet(tmp_path, *form))

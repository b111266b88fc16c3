import numpy as np
import pytest

from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.files import table
from tidaltrack.workbench.files.traces import Trace, read_markers, read_positions

RPM = """[Header]
Data_layout=amplitude,phase,timestamp,validflag,ttlin,mark,ttlout
Patient_ID=Müller
Scale_factor=10.0
[Data]
0.25,3.0,185000,0,1,,0
0.90,3.1,185040,-1,1,P,0
-0.125,3.2,185080,-2,1,,0
0.5,3.3,185120,1,1,,0
"""


@pytest.fixture
def saved(tmp_path):
    def save(text, name="trace.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


FORMS = {
    "clean": "time_s,chest_mm\n0,1.5\n0.04,-2\n0.08,3.25\n",
    "semicolons and decimal commas": "time_s;chest_mm\r\n0;1,5\r\n0,04;-2\r\n0,08;3,25\r\n",
    "tabs and decimal commas": "time_s\tchest_mm\n0\t1,5\n0,04\t-2\n0,08\t3,25",
    "quoted decimal commas": '"time_s","chest_mm"\n"0","1,5"\n"0,04","-2"\n"0,08","3,25"\n',
    "a BOM and capitals": "\ufeffTIME_S,Chest_MM\n0,1.5\n0.04,-2\n0.08,3.25\n",
    "titles": "Time course; room 2,\nTime,10:42:07\n\ntime_s,chest_mm\n0,1.5\n0.04,-2\n0.08,3.25\n",
    "empty rows and spaces": "time_s , chest_mm\n\n0 , 1.5\n,\n 0.04,−2\n \n0.08,3.25\n\n",
    "trailing delimiters": "time_s;chest_mm;\n0;1.5;\n0.04;-2;\n0.08;3.25\n",
    "milliseconds": "Time (ms),Chest [mm]\n0,1.5\n4e+01,-2\n80,3.25\n",
    "centimetres": "time_s,chest_cm\n0,0.15\n0.04,-0.2\n0.08,0.325\n",
    "a row of units": "time,chest\n[ms],[cm]\n0,0.15\n40,-0.2\n80,0.325\n",
    "counters and remarks": ",Frame,chest_mm,time_s,Remarks\n0,0,1.5,0,\n1,6,-2,0.04,cough\n2,12,3.25,0.08,\n",
    "a stray quote": 'time_s,chest_mm,note\n0,1.5,"cough\n0.04,-2,\n0.08,3.25,\n',
    "two stray quotes": 'time_s,chest_mm,note\n0,1.5,"cough\n0.04,-2,\n0.08,3.25,"',
    "a stray quote before the numbers": 'note,time_s,chest_mm\n"cough,0,1.5\n,0.04,-2\nsigh",0.08,3.25\n',
    "one among quoted cells": '"time_s","chest_mm","note"\n"0","1.5","a""\n"0.04","-2",""\n"0.08","3.25",""\n',
    "a stray quote in a comment line": 'time_s,chest_mm\n0,1.5\n# moved,"a bit\n0.04,-2\n0.08,3.25\n',
    "a remark of several lines": 'time_s,note,chest_mm\n0,"one\n\ntwo, or 3",1.5\n0.04,(sigh),-2\n0.08,3 coughs,3.25\n',
    "flags": "time_s,Beam On,chest_mm,Phase (%),couch_y_mm\n0,0,1.5,1%,2\n0.02,1,,2%,2\n0.04,1,-2,,2\n0.08,0,3.25,,2\n",
    "comments": "# time_s,chest_mm\n0,1.5\n# moved\n0.04,-2\n0.08,3.25\n",
    "no unit, in seconds": "time,chest_mm\n0,1.5\n0.04,-2\n0.08,3.25\n",
    "no unit, in milliseconds": "Timestamp,chest_mm\n0,1.5\n40,-2\n80,3.25\n",
    "a repeated time": "time_s,chest_mm\n0,1.5\n0.04,-2\n0.04,9\n0.08,3.25\n",
    "a step back, and zeros to end": "time_s,chest_mm\n0,1.5\n0.04,-2\n0.001,9\n0.08,3.25\n" + "0,0\n" * 20,
    "a row without values": "time_s,chest_mm\n0,1.5\n0.02,\n0.04,-2\n0.08,3.25\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_trace(saved, form):
    trace = read_markers([saved(FORMS[form])])
    assert trace.channels == ("chest_mm",)
    assert trace.time_s.tolist() == [0, 0.04, 0.08]
    assert trace.values[:, 0] == pytest.approx([1.5, -2, 3.25])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("0,1\n1,2\n", "no header"),
        ("time_s,chest\n", "fewer than two"),
        ("time_s\n0\n1\n", "0 columns of markers"),
        ("time_s,beam_on\n0,1\n1,0\n", "0 columns of markers.*:COLUMN"),
        ('time_s,chest,note\n0,1,"a\nb"\n0.04,2,"c\n0.08,lost,\n', 'line 5: "lost"'),
        ("time_s,a,A\n0,1,1\n1,2,2\n", 'two columns named "a"'),
        ("time,chest\n0,1\n1,2\n2,3\n", "time_s or time_ms"),
        ("time_s,chest\n0,1\n40,2\n80,3\n", "name the column time_ms"),
        ("time_s,chest\nms,mm\n0,1\n40,2\n", "line 2.*unit of time_s"),
        ("time_s,chest\n0,1,5\n0,04,2,5\n", "line 2.*decimal commas"),
        ("time_ms;chest\n960;1.5\n1,000;2.5\n", "line 3.*thousands"),
        ("time_s,chest\n0,1\n0.04,lost\n", 'line 3: "lost"'),
        ("time_s,chest\n0,1\n#VALUE!,2\n", 'line 3: "#VALUE!"'),
        ("time_s,chest\n0,1\n0.04,1e999\n", "line 3"),
        ("time_s,chest\n0,1\n9,2\n" + "".join(f"0.{n},1\n" for n in range(1, 8)), "line 4.*not later than 9 s"),
    ],
)
def test_a_doubtful_file_is_refused_by_cause(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_markers([saved(text)])


def test_what_was_inferred_or_left_out_is_told(saved):
    unit, rows = read_markers([saved("Timestamp,chest\n0,1\n40,2\n40,3\n80,4\n")]).notes
    assert "read as milliseconds" in unit
    assert "left out 1 of 4 rows" in rows
    assert "line 4" in rows


def test_a_lost_channel_stays_not_a_number(saved):
    values = read_markers([saved("time_s,a,b\n0,1,2\n0.04,,3\n0.08,NaN,nan\n")]).values
    np.testing.assert_array_equal(values, [[1, 2], [np.nan, 3], [np.nan, np.nan]])


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(table.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 256 MB"):
        read_markers([tmp_path / "huge.csv"])


def test_a_file_for_each_marker_is_named_by_what_differs_and_paired_once_both_have_arrived(saved):
    upper = saved("time_s,x\n0,1\n0.1,2\n0.2,3\n0.3,4\n0.4,5\n", "0510-upper-1.csv")
    lower = saved("time_s,x\n0.01,10\n0.09,20\n0.19,30\n0.41,50\n", "0510-lower-1.csv")
    trace = read_markers([upper, lower], offset_s=100)
    assert trace.channels == ("upper_x", "lower_x")
    assert trace.time_s == pytest.approx([100.01, 100.1, 100.2, 100.41])
    assert trace.values.tolist() == [[1, 10], [2, 20], [3, 30], [5, 50]]
    assert read_markers([f"Chest={upper}", f"belly={lower}"]).channels == ("chest_x", "belly_x")
    with pytest.raises(InputError, match="NAME=FILE"):
        read_markers([upper, upper])


def test_rpm_is_scaled_and_loses_only_the_samples_without_the_block(saved):
    trace = read_markers([saved(RPM.replace("\n", "\r\n"), "export.VXP", "cp1252")])
    assert trace.time_s.tolist() == [185.0, 185.08, 185.12]
    assert trace.values.tolist() == [[2.5], [-1.25], [5]]
    assert "1 of 4 samples are left out" in trace.notes[0]
    assert "irregular" in trace.notes[1]


@pytest.mark.parametrize(("old", "new", "message"), [("Scale_", "", "Scale_factor"), ("0.25", "0,25", "line 6")])
def test_a_broken_rpm_file_is_refused(saved, old, new, message):
    with pytest.raises(InputError, match=message):
        read_markers([saved(RPM.replace(old, new), "export.vxp")])


def test_positions_go_by_name_and_skip_rows_without_one(saved):
    trace = read_positions(saved("time_s,z_cm,gate,Y_mm,x_mm,reasons\n0,0.3,1,2,1,\n1,,0,,,jump\n2,0.6,1,5,4,\n"))
    assert trace.time_s.tolist() == [0, 2]
    assert trace.values == pytest.approx(np.array([[1, 2, 3], [4, 5, 6]]))
    with pytest.raises(InputError, match="no column z_mm"):
        read_positions(saved("time_s,x_mm,y_mm,z\n0,1,2,3\n"))


def test_nothing_is_invented_in_a_gap_or_beyond_the_ends():
    trace = Trace(np.array([0, 0.1, 0.2, 1.0]), np.array([[0.0], [4], [8], [1]]), ("x",))
    np.testing.assert_allclose(trace.at([-0.1, 0.025, 0.5, 1.0, 1.1])[:, 0], [np.nan, 1, np.nan, 1, np.nan])


def test_the_real_three_marker_recording(shared):
    trace = read_markers(sorted((shared / "data/markers").glob("201205101534-*")))
    assert trace.channels[::4] == ("lac_x", "uac_y", "ucc_z")
    assert len(trace.time_s) == 1298 - 5 - 1  # five misplaced times, and the row of zeros
    assert trace.time_s[-1] == 129.667
    assert trace.values[-1, ::4].tolist() == [-485.4, 1.5, 97.8]


def test_the_real_rpm_export(shared):
    trace = read_markers([shared / "data/rpm/rpm-export.vxp"])
    assert len(trace.time_s) == 3823 - 5
    assert [trace.time_s[1], trace.values[1, 0]] == pytest.approx([185.698, 2.622])


@pytest.fixture
def mixed(saved):
    """Two breathing signals and a length that stands still, among columns whose names give nothing away."""
    t = np.arange(200) / 25
    columns = [t, np.sin(t) ** 4, 5 * (t % 4 < 1), (t * 90) % 360, np.round(40 * np.cos(t)), t * 25, 0 * t]
    rows = "".join(",".join(f"{value:g}" for value in row) + "\n" for row in np.transpose(columns))
    return saved(f"time_s,belt,aux,angle,Strain gauge,n,z_cm\n{rows}", "10:30.csv")


def test_what_behaves_as_a_flag_a_phase_or_a_counter_is_left_out_and_told(mixed):
    trace = read_markers([mixed])
    assert trace.channels == ("belt", "strain_gauge", "z_mm")
    assert "not breathing: aux, angle, n." in trace.notes[0]


def test_the_user_can_name_the_columns(mixed):
    trace = read_markers([f"top={mixed}:Strain Gauge, aux,z_cm"])
    assert (trace.channels, trace.values[0].tolist()) == (("top_aux", "top_strain_gauge", "top_z_mm"), [5, 40, 0])
    with pytest.raises(InputError, match=r'no column "chest".*belt'):
        read_markers([f"{mixed}:chest"])


def test_an_rpm_export_that_never_saw_the_block_says_so(saved):
    lost = RPM.partition("[Data]")[0] + "[Data]\n0,0,0,-1,1,,0\n0,0,40,-1,1,,0\n"
    with pytest.raises(InputError, match="validflag"):
        read_markers([saved(lost, "export.vxp")])


def surface_export(lost="999,999,999", flag="1", flag_name="Gating Active", rows=range(4, 7)):
    """Laid out as a surface camera's real-time deltas. It is too short for its flags to show by their values."""
    lines = ["Patient ID:, 7", "Start Time:, 260101_101500", ""]
    lines.append(f"Elapsed Time (sec), D.VRT (cm), D.LNG (cm), D.Pitch (deg), XRayState, {flag_name}")
    for n in range(12):
        values = f"{lost},0,{flag}" if n in rows else f"{n % 5 / 10},{-n / 100},0.{n % 3},{n // 6},1"
        lines.append(f"{n / 5},{values}")
    return "\r\n".join(lines)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"lost": "-9999,-9999.0,-9999"},
        {"lost": "99.99,99.99,999.9"},
        {"lost": "3.4028235E+38,-32768,32767"},
        {"lost": "0,0,0", "flag": "0.0", "flag_name": "Surface Valid"},
        {"lost": "0.3,-0.03,0", "flag": "FALSE", "flag_name": "IsValid"},
    ],
)
def test_a_lost_surface_gives_no_samples_and_flags_are_no_channels(saved, form):
    trace = read_markers([saved(surface_export(**form))])
    assert trace.channels == ("d_vrt_mm", "d_lng_mm", "d_pitch_deg")
    assert (trace.time_s[3:5].tolist(), abs(trace.values).max()) == ([0.6, 1.4], 4)
    assert "3 of 12 samples are marked as lost" in trace.notes[0]


def test_one_lost_channel_is_not_a_number_and_a_surface_lost_throughout_is_refused(saved):
    assert np.isnan(read_markers([saved(surface_export("0.1,999,0"))]).values).sum(axis=0).tolist() == [0, 3, 0]
    with pytest.raises(InputError, match="every sample as lost"):
        read_markers([saved(surface_export(rows=range(12)))])


def test_a_reading_that_passes_through_999_is_kept(saved):
    assert read_markers([saved("time_s,belt\n0,940\n0.1,999\n0.2,1020\n")]).values[:, 0].tolist() == [940, 999, 1020]


def test_times_with_a_date_and_a_zone_are_unix_times(saved):
    text = "Timestamp,chest\n2026-03-29T01:59:59.5+01:00,1\n2026-03-29 03:00:00.5+02:00,2\n2026-03-29T01:00:01.5Z,3\n"
    assert (read_markers([saved(text)]).time_s - 1774746000).tolist() == [-0.5, 0.5, 1.5]

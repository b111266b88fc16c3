import os

import pytest

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.output import refuse_existing, whole_file, whole_folder


def test_a_pipe_is_refused_and_left_in_place(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="device or a pipe"), whole_file(tmp_path / "pipe") as draft:
        draft.write_text("rows")
    assert (tmp_path / "pipe").is_fifo()


def test_a_link_is_written_through(tmp_path):
    (tmp_path / "latest.csv").symlink_to("track.csv")
    with whole_file(tmp_path / "latest.csv") as draft:
        draft.write_text("rows")
    assert (tmp_path / "track.csv").read_text() == "rows"


TRACK = b"time_s,a_u_px,x_mm,predicted_x_mm,gate,reasons,mode\n0,1,2,3,1,,stereo\n"
REPORT = b"<!doctype html>\n<html><head><title>Session report: P1</title>"


def write(path, data):
    with whole_file(path) as draft:
        draft.write_bytes(data)


@pytest.mark.parametrize("new", [TRACK, REPORT])
@pytest.mark.parametrize(
    "old",
    [
        b"\x89MCAP0\r\n",
        b"II*\x00",
        b"time_s,x_mm,y_mm,z_mm\n0,1,2,3\n",
        b"[views.a]\n",
        REPORT.replace(b"Session", b"Commissioning"),
        TRACK,
        REPORT,
    ],
)
def test_a_file_is_replaced_only_by_one_of_its_own_kind(tmp_path, old, new):
    (path := tmp_path / "out").write_bytes(old)
    if old == new:
        write(path, new.replace(b"1", b"7"))
        assert b"7" in path.read_bytes()
    else:
        with pytest.raises(InputError, match="another kind of file"):
            write(path, new)
        assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], old)


def test_a_recording_is_refused_before_the_work_begins(tmp_path):
    (tmp_path / "b.mcap").write_bytes(b"\x89MCAP0\r\n")
    with pytest.raises(InputError, match="already exists"), whole_file(tmp_path / "b.mcap"):
        pytest.fail("The work began.")


def test_other_users_cannot_read_it_and_a_stricter_file_stays_so(tmp_path):
    write(tmp_path / "new", TRACK)
    (tmp_path / "own").touch(0o600)
    write(tmp_path / "own", TRACK)
    assert (tmp_path / "new").stat().st_mode & 0o137 == 0
    assert (tmp_path / "own").stat().st_mode & 0o777 == 0o600


def test_a_folder_that_is_being_written_is_refused_to_a_second_writer_at_once(tmp_path):
    (tmp_path / ".model.lock").touch()  # as a writer that was killed leaves it
    with whole_folder(tmp_path / "model") as draft:
        (draft / "first").touch()
        with pytest.raises(InputError, match="Another command is writing"):
            refuse_existing(tmp_path / "model")
        with pytest.raises(InputError, match="Another command"), whole_folder(tmp_path / "model", replace=True):
            pass
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["first", "model"]

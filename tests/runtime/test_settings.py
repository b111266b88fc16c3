import math
from pathlib import Path

import msgspec
import pytest

from tidaltrack.protocol.errors import InputError
from tidaltrack.runtime.settings import Settings, Window, read_settings


def read(tmp_path, text, encoding="utf-8"):
    (tmp_path / "settings.toml").write_bytes(text.encode(encoding))
    return read_settings(tmp_path / "settings.toml")


def test_the_default_is_a_sphere_of_3_mm_and_400_ms(tmp_path):
    settings = read_settings(None)
    assert (settings.window.radius_mm, settings.lead_ms) == (3, 400)
    assert read(tmp_path, "[window]\n") == settings


def test_a_file_as_notepad_saves_it(tmp_path):
    settings = read(tmp_path, "lead_ms = 250\r\n[window]\r\nhalf_widths_mm = [2, 4.5, 3]\r\n", "utf-8-sig")
    assert (settings.lead_ms, settings.window.words) == (250, "a box of ±2, ±4.5, ±3 mm in x, y, z")
    assert msgspec.json.decode(msgspec.json.encode(settings), type=Settings) == settings


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lead_ms = 0.4", ">= 100.*lead_ms"),
        ("lead_ms = 1001", "<= 1000.*lead_ms"),
        ("lead_ms = nan", "lead_ms"),
        ("beam_on_ms = 2001", "<= 2000.*beam_on_ms"),
        ("beam_off_ms = 0.34", ">= 20.*beam_off_ms"),
        ("beam_off_ms = 45\nlatency_ms = 60", "latency_ms is a part of beam_off_ms"),
        ("[window]\nradius_mm = inf", "window.radius_mm"),
        ('[window]\nradius_mm = "3 mm"', "window.radius_mm"),
        ("[window]\nradius_mm = 2,5", "line 2.*2.5"),
        ("[window]\nradius_mm = 2\nhalf_widths_mm = [2, 2, 2]", "not both"),
        ("[window]\nRadius = 2", r"Did you mean `radius_mm` under \[window\]"),
        ("radius_mm = 2", r"Did you mean `radius_mm` under \[window\]"),
        ("[window]\nlead_ms = 300", "Did you mean `lead_ms` at the top"),
    ],
)
def test_a_wrong_setting_is_refused_by_name(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


ABSURD = {
    "nested lists": "a=" + "[" * 100_000,
    "nested tables": "a=" + "{b=" * 100_000,
    "digits": "lead_ms=" + "9" * 5000,
    "fewer digits": "lead_ms=" + "9" * 250,
    "hexadecimal": "lead_ms=0x" + "f" * 5000,
    "dotted key": "a." * 400_000 + "a=1",
    "quoted key": '"\\"".' * 100_000 + "a=1",
    "long key": "a-" * 400_000 + "=1",
    "gpu": "[gpus]\na=" + "9" * 30,
    "null in a path": '[daemon]\nrecordings="a\\u0000"',
}


@pytest.mark.parametrize("kind", ABSURD)
def test_an_absurd_file_is_refused_in_one_line(tmp_path, kind):
    with pytest.raises(InputError, match=r"^\S*settings.toml: .{20,300}$"):
        read(tmp_path, ABSURD[kind])


def test_no_more_of_a_file_is_read_than_settings_can_fill():
    with pytest.raises(InputError, match="over 1 MB"):
        read_settings(Path("/dev/zero"))


def test_an_unreadable_file_is_refused_with_the_cure(tmp_path):
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read(tmp_path, "lead_ms = 300", "utf-16")
    with pytest.raises(InputError, match="Check the path"):
        read_settings(tmp_path / "missing.toml")


def test_clearance():
    box = Window(half_widths_mm=(2, 5, 4))
    assert Window(radius_mm=6).clearance_mm([0, -3, 4]) == 1
    assert box.clearance_mm([0.5, -4, 1]) == 1
    assert box.clearance_mm([-3, 0, 0]) == -1
    assert box.clearance_mm([0, math.nan, 0]) < 0

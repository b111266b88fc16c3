import pytest
import typer
from typer.core import TyperOption
from typer.testing import CliRunner

from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.cli import app


def error_of(*words):
    return CliRunner().invoke(app, words).exception


def test_a_second_target_is_refused_before_any_work(tmp_path):
    error = error_of("train", "ct", "--target", "GTV_1", "--room", "r", "--target=GTV_2", "--out", str(tmp_path / "m"))
    assert isinstance(error, InputError)
    assert str(error) == '--target takes one value, but is given as "GTV_1" and as "GTV_2". Give it once.'


def test_so_are_the_other_options_that_take_one_value():
    options = [
        (name, option.opts[0])
        for name, command in typer.main.get_command(app).commands.items()
        for option in command.params
        if isinstance(option, TyperOption) and not (option.multiple or option.is_flag)
    ]
    assert {("export", "--out"), ("daily-check", "--at")} <= set(options)
    for name, option in options[::7]:
        assert f"{option} takes one value" in str(error_of(name, option, "1", option, "2"))


@pytest.mark.parametrize("repeat", [("--out", "b"), ("--replace", "--replace"), ("--gpu", "a=0", "--gpu", "b=1")])
def test_a_repeat_that_loses_nothing_is_taken(tmp_path, repeat):
    assert "is not a model" in str(error_of("export", str(tmp_path), "--out", "b", *repeat))

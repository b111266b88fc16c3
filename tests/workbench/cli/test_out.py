"""No input of these commands exists, so a refusal that names the output came before any work."""

import pytest
from typer.testing import CliRunner

from tidaltrack.workbench.cli import app

COMMANDS = {
    "track bundle": None,
    "replay --address ipc://nobody": None,
    "report one.csv": "Session report",
    "report one.csv two.csv": "Course report",
    "assess model planning": "Go or no-go",
    "qa bundle planning": "Commissioning report",
    "daily-check room.toml --image a=a.tif": "Daily check",
}


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda command, out: str(CliRunner().invoke(app, [*command.split(), "--out", out]).exception)


@pytest.mark.parametrize("command", COMMANDS)
def test_only_a_page_of_the_commands_own_may_be_in_the_way(refusal, tmp_path, command):
    for title in filter(None, COMMANDS.values()):
        (tmp_path / "old.html").write_text(f"<!doctype html><title>{title}</title>")
        assert (f'old.html is a page titled "{title}"' in refusal(command, "old.html")) == (title != COMMANDS[command])


@pytest.mark.parametrize("command", COMMANDS)
def test_a_place_that_cannot_be_written_is_refused_at_once(refusal, tmp_path, command):
    (tmp_path / "not-a-folder").touch()
    assert "not-a-folder" in refusal(command, "not-a-folder/new.html")

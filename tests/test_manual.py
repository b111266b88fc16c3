"""The manual stays true to the code, and its links lead somewhere."""

import re
from pathlib import Path

import msgspec
import pytest
import typer

from tidaltrack.protocol.decision import Hold, Mode
from tidaltrack.runtime.daemon.settings import DaemonSettings
from tidaltrack.runtime.settings import EXPORT_ONLY, Settings, read_settings
from tidaltrack.workbench.cli import app

ROOT = Path(__file__).parents[1]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
OPTIONS = {
    name: {word for each in command.params for word in each.opts + each.secondary_opts}
    for name, command in typer.main.get_command(app).commands.items()
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def text_of(name):
    return (ROOT / "docs" / name).read_text()


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    return [link for link in re.findall(r"\]\((.*?)\)", prose(page)) if "://" not in link]


def leads_somewhere(link, page):
    name, _, anchor = link.partition("#")
    target = page.parent / name if name else page
    if not anchor or not target.exists():
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@each_page
def test_every_link_and_anchor_leads_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(link, page)] == []


def test_the_readme_leads_to_every_page():
    assert {f"docs/{page.name}" for page in ROOT.glob("docs/*.md")} - set(links(ROOT / "README.md")) == set()


def test_every_page_that_the_code_names_exists():
    sources = [*ROOT.glob("[!.]*/tidaltrack/**/*.py"), *ROOT.glob("bench/*.py"), *ROOT.glob("systemd/*")]
    named = {link for path in sources for link in re.findall(r"docs/[\w-]+\.md(?:#[\w-]+)?", path.read_text())}
    assert named
    assert [link for link in named if not leads_somewhere(link, ROOT / "README.md")] == []


@each_page
def test_every_command_and_option_exists(page):
    scripts = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", "")
    for name, line in re.findall(r"^tidaltrack (\S+)(.*)", scripts, re.MULTILINE):
        assert set(re.findall(r" (--[\w-]+)", line)) <= OPTIONS[name]
    assert set(re.findall(r"`(--[\w-]+)", prose(page))) <= {"--help"}.union(*OPTIONS.values())


def test_every_test_that_the_safety_page_names_exists():
    named = set(re.findall(r"`(test_\w+)`", text_of("safety.md")))
    sources = "\n".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert named
    assert named - set(re.findall(r"^def (test_\w+)", sources, re.MULTILINE)) == set()


@pytest.mark.parametrize(
    ("name", "words"),
    [("troubleshooting.md", Hold), ("gating.md", Mode), ("deployment.md", DaemonSettings.__struct_fields__)],
)
def test_every_reason_mode_and_key_of_the_daemon_has_its_row(name, words):
    assert [word for word in words if f"| `{word}` |" not in text_of(name)] == []


def test_the_gating_page_gives_the_real_defaults():
    for table in ("window", "margin", "limits"):
        for key, default in msgspec.structs.asdict(getattr(Settings(), table)).items():
            assert (
                key in EXPORT_ONLY
                or f"| `{table}.{key}` | {'' if default is None else f'{default:g} '}|" in text_of("gating.md")
            )


def test_the_gating_pages_example_is_read(tmp_path):
    (tmp_path / "settings.toml").write_text(re.search(r"```toml\n(.*?)```", text_of("gating.md"), re.DOTALL)[1])
    assert read_settings(tmp_path / "settings.toml").window.half_widths_mm == (2.5, 4, 3)

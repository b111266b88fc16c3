"""The safety and gating pages stay true to the code."""

import re
from pathlib import Path

import msgspec

from tidaltrack.protocol.decision import Hold, Mode
from tidaltrack.runtime.settings import Settings, read_settings

ROOT = Path(__file__).parents[1]
GATING = (ROOT / "docs/gating.md").read_text()


def test_every_test_that_the_safety_page_names_exists():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/safety.md").read_text()))
    sources = "\n".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert named
    assert named - set(re.findall(r"^def (test_\w+)", sources, re.MULTILINE)) == set()


def test_the_gating_page_explains_every_reason_and_mode():
    assert [each for each in (*Hold, *Mode) if f"| `{each}` |" not in GATING] == []


def test_the_gating_page_gives_the_real_defaults():
    for table in ("window", "margin", "limits"):
        for key, default in msgspec.structs.asdict(getattr(Settings(), table)).items():
            assert f"| `{table}.{key}` | {'' if default is None else f'{default:g} '}|" in GATING


def test_the_gating_pages_example_is_read(tmp_path):
    (tmp_path / "settings.toml").write_text(re.search(r"```toml\n(.*?)```", GATING, re.DOTALL)[1])
    assert read_settings(tmp_path / "settings.toml").window.half_widths_mm == (2.5, 4, 3)

"""The pages that are signed, in a real browser and on paper."""

import re
import zlib

import pytest
from msgspec.structs import replace

from tests.spot import IDENTITY
from tests.workbench.evaluate.made import Made
from tidaltrack.protocol.decision import Hold
from tidaltrack.workbench.evaluate.report import make_report
from tidaltrack.workbench.qa.checks import Result, at_most, write_results

WHO = replace(IDENTITY, patient_id="Q" * 9)  # a PDF holds glyphs' numbers, and so many alike can only be these


def runs_of_nine_by_sheet(pdf):
    streams = re.findall(rb"/FlateDecode\s*/Length \d+>> stream\n(.*?)\nendstream", pdf, re.DOTALL)
    glyphs = [b"".join(re.findall(rb"<([0-9A-F]+)> Tj", zlib.decompress(each))) for each in streams]
    return [len(re.findall(rb"(....)\1{8}", each)) for each in glyphs if each]


def session(folder):
    made = Made(seconds=30, rate_hz=7, identity=WHO, faults=((8, 12, Hold.FROZEN_IMAGE),))
    make_report([made.track(folder / "track.csv")], folder / "page.html")
    return "warn", "frozen image 4.0 s"


def course(folder):
    made = [Made(seconds=9, rate_hz=7, identity=WHO, day=day, size_ratio=1 - day / 10) for day in range(3)]
    make_report([each.track(folder / f"{each.day}.csv") for each in made], folder / "page.html")
    return "warn", "Consider a new CT"


def failed_qa(folder):
    results = [Result(f"Test {mm}", "A method.", [at_most("Error", mm, 1, "mm")]) for mm in [0.5] * 11 + [float("nan")]]
    write_results(folder / "page.html", "Commissioning report", "", results, {"Patient": WHO.patient_id}, [])
    return "bad", "FAIL: 1 of 12 checks"


@pytest.mark.parametrize("write", [session, course, failed_qa])
def test_trouble_shows_on_the_first_screen_and_every_sheet_names_the_patient(page, tmp_path, write):
    tone, words = write(tmp_path)
    page.set_viewport_size({"width": 768, "height": 1024})
    page.goto((tmp_path / "page.html").as_uri())
    finding = page.locator(f"p.{tone}", has_text=words).first
    assert finding.bounding_box()["y"] < 1000
    assert finding.evaluate("e => getComputedStyle(e).backgroundColor") != "rgba(0, 0, 0, 0)"
    page.set_viewport_size({"width": 640, "height": 360})
    assert page.evaluate("document.documentElement.scrollWidth") <= 640
    named = runs_of_nine_by_sheet(page.pdf(format="A4"))
    assert len(named) > 1
    assert all(named)


@pytest.mark.parametrize("above_px", [0, 150, 300])
def test_the_panels_of_the_motion_are_printed_on_one_sheet_with_their_legend(page, tmp_path, above_px):
    make_report([Made(seconds=10, rate_hz=7).track(tmp_path / "track.csv")], tmp_path / "page.html")
    page.goto((tmp_path / "page.html").as_uri())
    page.locator("header").evaluate(f"e => e.style.paddingTop = '{above_px}px'")
    parts = page.locator("section:has(h2:text-is('Motion'))").locator("figcaption, figure > svg")
    assert parts.count() == 4
    parts.evaluate_all("all => all.forEach(e => (e.querySelector('text') ?? e).textContent = 'Q'.repeat(9))")
    assert [count for count in runs_of_nine_by_sheet(page.pdf(format="A4")) if count] == [4]

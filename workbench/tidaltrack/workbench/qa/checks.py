"""Figures against their limits, and the page that a physicist signs. A figure that is unknown fails."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.output import PAGE, check_output
from tidaltrack.workbench.pages.page import Part, Section, Table, Text, figure, write_page

_DIGITS = {"mm": 2, "ms": 0, "s": 2, "%": 1}


@dataclass(frozen=True)
class Check:
    name: str
    value: str
    limit: str
    passed: bool

    @property
    def row(self) -> list[str]:
        return [self.name, self.value, self.limit, verdict(self.passed)]


@dataclass(frozen=True)
class Result:
    title: str
    method: str
    checks: Sequence[Check]
    details: Sequence[Part] = ()

    @property
    def passed(self) -> bool:
        return all(check.passed for check in self.checks)


def at_most(name: str, value: float, limit: float, unit: str) -> Check:
    return Check(name, figure(value, unit, _DIGITS[unit]), f"≤ {limit:g} {unit}", bool(value <= limit))


def at_least(name: str, value: float, limit: float, unit: str) -> Check:
    return Check(name, figure(value, unit, _DIGITS[unit]), f"≥ {limit:g} {unit}", bool(value >= limit))


def within(name: str, value: float, limit: float, unit: str) -> Check:
    text = figure(value, unit, _DIGITS[unit], signed=True)
    return Check(name, text, f"± {limit:g} {unit}", bool(abs(value) <= limit))


def verdict(passed: bool) -> str:
    return "PASS" if passed else "FAIL"


def summary(results: Sequence[Result]) -> str:
    checks = [check for result in results for check in result.checks]
    if failed := [result.title for result in results if not result.passed]:
        return f"FAIL: {sum(not check.passed for check in checks)} of {len(checks)} checks, in: {'; '.join(failed)}."
    return f"PASS: all {len(checks)} checks."


def check_report_name(out: Path, title: str) -> Path:
    """Before the tests run, and so that a slip cannot overwrite an image or a room file."""
    if out.suffix.lower() not in (".html", ".htm") or out.is_dir():
        raise InputError(f"{out} cannot be the report. Give --out a file name that ends in .html.")
    check_output(out, PAGE.format(title))
    return out


def write_results(
    out: Path, title: str, subtitle: str, results: Sequence[Result], facts: dict[str, str], caveats: Sequence[str]
) -> None:
    headline = Text(summary(results), "good" if all(result.passed for result in results) else "bad")
    sections = [Section("Result", [headline, *(Text(caveat, "warn") for caveat in caveats)])]
    for result in results:
        table = Table(
            ["Check", "Measured", "Limit", "Result"],
            [check.row for check in result.checks],
            ["plain" if check.passed else "bad" for check in result.checks],
        )
        sections.append(
            Section(f"{result.title}: {verdict(result.passed)}", [Text(result.method), table, *result.details])
        )
    write_page(out, title, subtitle, sections, facts | {"Run": f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"})

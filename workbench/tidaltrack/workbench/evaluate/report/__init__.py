"""The report on a session or a course. docs/report.md describes it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import msgspec

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point
from tidaltrack.protocol.output import PAGE, check_output
from tidaltrack.workbench.evaluate.course import Course, Session, course
from tidaltrack.workbench.evaluate.history import History, read_history
from tidaltrack.workbench.evaluate.report import fractions, summary
from tidaltrack.workbench.evaluate.truth import AS_GIVEN, TruthOptions

JSON_VERSION = 1


def make_report(
    sources: Sequence[Path],
    out: Path | None = None,
    truths: Sequence[Path] = (),
    planned_mm: Point | None = None,
    reading: TruthOptions = AS_GIVEN,
) -> Course:
    """Work out the figures of one patient's sessions, and write their page if `out` is given."""
    if out and out.resolve() in [path.resolve() for path in (*sources, *truths)]:
        raise InputError(f"The report would replace its own input, {out}. Name another file for --out.")
    if out:
        check_output(out, PAGE.format(summary.TITLE if len(sources) == 1 else fractions.TITLE))
    if reading.offset is not None and not truths:
        raise InputError("--truth-offset says where the truth lies from the tumour. Give --truth as well.")
    if truths and len(truths) != len(sources):
        raise InputError(
            f"There are {len(sources)} sessions and {len(truths)} truths. Give one --truth for each, in their order."
        )

    files = [path.resolve() for path in sources]
    if twice := next((path for path in sources if files.count(path.resolve()) > 1), None):
        raise InputError(f"{twice} is given twice. Give each session once.")
    folder = os.path.commonpath([path.absolute().parent for path in sources])  # fractions may share one file name

    def read(at: int) -> History:
        history = read_history(sources[at], truths[at] if truths else None, planned_mm, reading)
        return replace(history, name=os.path.relpath(sources[at], folder))

    if len(sources) == 1:
        result = course([Session.of(history := read(0))])
        if out:
            summary.write(out, result.sessions[0], history, truths[0].name if truths else "")
        return result
    result = course([Session.of(read(at)) for at in range(len(sources))])
    if out:
        fractions.write(out, result)
    return result


def headlines(result: Course) -> list[str]:
    """The top of the page, as lines of text."""
    return summary.headlines(result.sessions[0]) if len(result.sessions) == 1 else fractions.headlines(result)


def as_json(result: Course) -> str:
    """NaN becomes null."""
    data = {"version": JSON_VERSION, **msgspec.to_builtins(result, enc_hook=lambda number: number.item())}
    return msgspec.json.format(msgspec.json.encode(data)).decode()

"""Read a study's table, which has a row for each fraction."""

import difflib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, get_args

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import Breath
from tidaltrack.trainer.planning.choices import Choices
from tidaltrack.workbench.evaluate.truth import Offset, typed_offset
from tidaltrack.workbench.files.arm import Angles, Declared, Offsets
from tidaltrack.workbench.files.channels import marker_option
from tidaltrack.workbench.files.options import named_path, typed_point
from tidaltrack.workbench.files.table import Key, Table, column_name, open_table

MAX_NAME = 24
_LABELS = ("patient", "patient_id", "study_name")  # the first of these that a table has tells its patients apart
_KEY = Key(re.compile(f"({'|'.join(_LABELS)})"), "patient column", "patient")
_BY_VIEW = re.compile(r"(frames|frame_times)(?:_(.+))?")


@dataclass(frozen=True)
class Fraction:
    """Paths are as typed, from the table's folder."""

    number: int
    frames: dict[str, str]  # by the view's name in the header, or under "" for the only view
    frame_times: dict[str, str]  # likewise, with "" for all views
    markers: str
    marker_offset_s: float
    declared: Declared
    truth: str
    truth_offset: Offset

    @property
    def session_files(self) -> list[Path]:
        files = [*map(Path, [*self.frames.values(), *self.frame_times.values()])]
        files += [named_path(each)[1] for each in self.declared.geometry]
        return files + ([marker_option(self.markers)[1]] if self.markers else [])


@dataclass(frozen=True)
class Patient:
    label: str  # the user's own, which is never published
    study_name: str
    planning: str
    model: str  # one that is already trained, in place of the planning set
    target: str
    room: str
    choices: Choices
    fractions: list[Fraction]


def _one_of(kind: Any, column: str, cell: str) -> Any:
    words = {column_name(each): each for each in get_args(kind) or kind}
    if column_name(cell) not in words:
        raise InputError(f'{column} is "{cell}". Give one of: {", ".join(words.values())}.')
    return words[column_name(cell)]


def _flag(column: str, cell: str) -> bool:
    return _one_of(["yes", "true", "1", "no", "false", "0"], column, cell) in ("yes", "true", "1")


def _number(column: str, cell: str) -> float:
    if not re.fullmatch(r"(?ai)[-+]?\d*[.,]?\d+(e[-+]?\d\d?)?", cell := cell.replace("−", "-")):
        raise InputError(f'{column} is "{cell}". Give a plain number.')
    return float(cell.replace(",", "."))


def _text(_: str, cell: str) -> str:
    """What looks the same is the same, or one patient could become two."""
    return " ".join(unicodedata.normalize("NFC", cell).split())


def _path(_: str, cell: str) -> str:
    return str(Path(cell.replace("\\", "/")).expanduser())


_Readers = dict[str, Callable[[str, str], Any]]
_CHOICES: _Readers = {  # in the order of the fields of Choices
    "isocentre": typed_point,
    **dict.fromkeys(["phase", "structure_set", "plan", "dicom_patient"], _text),
    "couch_angle": _number,
    "breath": partial(_one_of, Breath),
    **dict.fromkeys(["allow_separate_nodules", "allow_other_isocentre"], _flag),
}
_OF_PATIENT: _Readers = {
    **dict.fromkeys(["study_name", "target"], _text),
    **dict.fromkeys(["planning", "model", "room"], _path),
    **_CHOICES,
}
_OF_FRACTION: _Readers = {
    "fraction": _text,
    **dict.fromkeys(["frames", "frame_times", "markers", "geometry", "truth"], _path),
    "marker_offset_s": _number,
    "angles": partial(_one_of, Angles),
    "offsets": partial(_one_of, Offsets),
    "truth_offset": typed_offset,
}


def read_study(path: Path, target: str = "", room: str = "") -> tuple[list[Patient], list[str]]:
    """With notes. `target` and `room` are for the patients whose rows give none."""
    own: dict[str, dict[str, Any]] = {}
    rows: dict[str, list[dict[str, Any]]] = {}
    with open_table(path, _KEY) as table:
        label_column = next(name for name in _LABELS if name in table.names)
        unused = _unused_columns(table)
        for cells in table.rows():
            row = {name: cell for name, cell in zip(table.names, cells, strict=True) if cell and name not in unused}
            try:
                if not (label := _text(label_column, row.get(label_column, ""))):
                    raise InputError(f"{label_column} is empty. Fill it in on every row.")
                _add(row, own.setdefault(key := label.casefold(), {"label": label}), rows.setdefault(key, []))
            except InputError as error:
                raise table.error(str(error)) from None
    patients = [_patient(path, {"target": target, "room": room} | own[key], rows[key]) for key in own]
    if not patients:
        raise InputError(f"{path} has no patients. Give a row for each fraction.")
    names = Counter(each.study_name.casefold() for each in patients if each.study_name)
    if twice := next((each for each in patients if names[each.study_name.casefold()] > 1), None):
        raise InputError(f'{path} gives two patients the study name "{twice.study_name}". Give each their own.')
    notes = [f"{path}: these columns are not used: {', '.join(unused)}."] * bool(unused)
    frames = Counter(file for each in patients for fraction in each.fractions for file in fraction.frames.values())
    return patients, notes + [f"{path} gives {file} {count} times." for file, count in frames.items() if count > 1]


def _unused_columns(table: Table) -> list[str]:
    known = [*_LABELS, *_OF_PATIENT, *_OF_FRACTION]
    unused = [name for name in table.names if name and name not in known and not _BY_VIEW.fullmatch(name)]
    for name in unused:
        if close := difflib.get_close_matches(name, set(known) - {*table.names, *_LABELS[:2]}, 1, 0.85):
            raise InputError(f'{table.path} has a column "{name}". Name it {close[0]}, or something less like that.')
    return unused


def _add(row: dict[str, str], patient: dict[str, Any], fractions: list[dict[str, Any]]) -> None:
    fraction = {}
    for name, cell in row.items():
        if "\ufffd" in cell:
            raise InputError("it is in another encoding than UTF-8. Save the table as CSV UTF-8.")
        if read := _OF_PATIENT.get(name):
            if patient.setdefault(name, value := read(name, cell)) != value:
                raise InputError(
                    f'{name} is "{cell}", and this patient has another above. '
                    "Make them agree, or enter another plan or room as another patient."
                )
        elif read := _path if _BY_VIEW.fullmatch(name) else _OF_FRACTION.get(name):
            fraction[name] = read(name, cell)
    if name := _text("study_name", row.get("study_name", "")):
        if len(name) > MAX_NAME or not name.isprintable():
            raise InputError(f"the study name must be one line of at most {MAX_NAME} characters. Shorten it.")
        private = [column_name(row.get(column, "")) for column in (*_LABELS[:2], "dicom_patient")]
        pairs = (sorted([each, column_name(name)], key=len) for each in private)
        if any(len(shorter) > 2 and shorter in longer for shorter, longer in pairs):
            raise InputError(
                f'the study name "{name}" would publish who the patient is. Give another, or leave it empty. '
                "If the patient's column already holds study names, keep only study_name."
            )
    if fraction and not _by_view(fraction, "frames"):
        raise InputError("the fraction has no frames. Give them under frames, or frames_VIEW for each view.")
    if "truth_offset" in fraction and "truth" not in fraction:
        del fraction["truth_offset"]  # it was filled down the column
    if "fraction" in fraction and fraction["fraction"] in [each.get("fraction") for each in fractions]:
        raise InputError(f'this patient has a fraction "{fraction["fraction"]}" above. Give each its own row and name.')
    fractions += [fraction] * bool(fraction)


def _by_view(fraction: dict[str, Any], kind: str) -> dict[str, str]:
    named = ((_BY_VIEW.fullmatch(name), cell) for name, cell in fraction.items())
    return {match[2] or "": cell for match, cell in named if match and match[1] == kind}


def _patient(path: Path, own: dict[str, Any], rows: list[dict[str, Any]]) -> Patient:
    whose = f'{path}: patient "{own["label"]}"'
    if ("planning" in own) == ("model" in own):
        raise InputError(f"{whose} needs either planning, a folder of DICOM, or a trained model. Give one of the two.")
    for name in ("target", "room") if "planning" in own else ():
        if not own[name]:
            raise InputError(f"{whose} has no {name}. Give it in a column of that name, or give --{name} for all.")
    if "model" in own and (chosen := own.keys() & _CHOICES.keys()):
        raise InputError(f"{whose} has a trained model, so {min(chosen)} would do nothing. Leave it empty.")
    choices: list[Any] = [own.get(name, False if read is _flag else None) for name, read in _CHOICES.items()]
    # A fraction may be named by its date, so only a small number is taken over.
    numbers = [int(text) if re.fullmatch(r"[0-9]{1,2}", text := row.get("fraction", "")) else math.nan for row in rows]
    numbered = all(map(math.isfinite, numbers)) and len(set(numbers)) == len(numbers)
    fractions = [_fraction(int(numbers[at]) if numbered else at + 1, row) for at, row in enumerate(rows)]
    texts = {name: own.get(name, "") for name in ("label", "study_name", "planning", "model", "target", "room")}
    return Patient(**texts, choices=Choices(*choices), fractions=fractions)


def _fraction(number: int, row: dict[str, Any]) -> Fraction:
    return Fraction(
        number,
        _by_view(row, "frames"),
        _by_view(row, "frame_times"),
        row.get("markers", ""),
        row.get("marker_offset_s", 0.0),
        Declared(row.get("angles"), row.get("offsets"), (row["geometry"],) if "geometry" in row else ()),
        row.get("truth", ""),
        row.get("truth_offset"),
    )

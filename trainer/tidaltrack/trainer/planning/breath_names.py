"""Read which part of the breath a CT or a plan says that it is for."""

import re

from pydicom import Dataset

from tidaltrack.protocol.manifest import Breath
from tidaltrack.trainer.planning.files import items, tags, text

# From the most particular to the least: one study often has a free-breathing series beside the breath-hold.
_CT_TEXTS = ("SeriesDescription", "ImageComments", "ProtocolName", "StudyDescription")
_TECHNIQUE = "RespiratoryMotionCompensationTechnique"
BREATH_TAGS = tags(*_CT_TEXTS, _TECHNIQUE)

_WORDS: dict[Breath | None, str] = {
    None: r"free ?breath\w*|fb|4d ?(ct)?|no[nt]? ?(breath ?hold|\w{0,2}bh)",  # any part of the breath
    "breath-hold": r"breath ?hold\w*|[mv]?(d?[ie]|ee|ei)?bh|deep in(sp|hal)\w*|(?-i:ABC)",
    "inhalation": r"insp|inspir\w*|inhal\w*",
    "exhalation": r"exp|expir\w*|exhal\w*",
}


def breath_of_ct(image: Dataset) -> Breath | None:
    return _first_named([text(image, keyword) for keyword in (_TECHNIQUE, *_CT_TEXTS)])


def breath_of_plan(plan: Dataset) -> Breath | None:
    gating = items(plan, "PatientSetupSequence", "MotionSynchronizationSequence")
    return _first_named([*(text(each, _TECHNIQUE) for each in gating), text(plan, "RTPlanLabel")])


def _first_named(texts: list[str]) -> Breath | None:
    for each in texts:
        words = re.sub(r"[_\W]+", " ", each)
        for breath, pattern in _WORDS.items():
            if re.search(rf"(?<![a-z])({pattern})(?![a-z])", words, re.I):
                return breath
    return None

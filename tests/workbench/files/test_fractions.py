import numpy as np
import pytest
from msgspec.structs import replace
from typer.testing import CliRunner

from tests.spot import IDENTITY, PLANNED_MM, write_spot_model
from tidaltrack.protocol.decision import Decision, Hold, Mode, Sighting
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.messages import Counters, Published, Recording
from tidaltrack.protocol.store import open_model
from tidaltrack.runtime.forecast.rehearsal import read_rehearsal
from tidaltrack.runtime.inputs.events import CouchMoved, MarkerSample
from tidaltrack.runtime.recording.items import Closing, Opening
from tidaltrack.runtime.recording.recorder import Recorder
from tidaltrack.runtime.settings import Settings
from tidaltrack.trainer.motion import train
from tidaltrack.workbench.cli import app
from tidaltrack.workbench.files.fractions import read_fractions

DAY_S = 86_400
WAY = np.array([1, -8, 2])  # of the tumour, for each mm of the chest
SEEN = {"a": Sighting(pixel=(1, 1))}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_spot_model(tmp_path_factory.mktemp("fractions") / "model")


@pytest.fixture(scope="module")
def tracking(model):
    return open_model(model).tracking


def breathing(start_s, seconds, couch_mm=0, block_mm=0, channel="chest_mm", **decided):
    for time_s in start_s + np.arange(0, seconds, 0.1):
        time_ns, chest_mm = round((1.8e9 + time_s) * 1e9), float(np.sin(np.pi * time_s / 4) ** 4)
        if channel:
            yield MarkerSample(time_ns, {channel: chest_mm + block_mm})
        usual = {"mode": Mode.STEREO, "sightings": SEEN, "position_uncertainty_mm": 0.5}
        position_mm = tuple((chest_mm * WAY + couch_mm).tolist())
        decision = Decision(time_ns=time_ns, exposure_ns=time_ns, position_mm=position_mm, **usual | decided)
        whose = {"sequence": 1, "session": "s", "identity": IDENTITY, "bundle": "b", "recording": Recording.ON}
        yield Published(sent_ns=time_ns, expires_ns=time_ns, decision=decision, **whose)


@pytest.fixture
def fraction(tmp_path, tracking):
    def record(name, *parts, replay=False, **changes):
        whose = {"session": name, "bundle": "b", "tracking": replace(tracking, **changes), "replay": replay}
        recorder = Recorder(tmp_path / f"{name}.mcap", Opening(tidaltrack="0", settings=Settings(), **whose))
        for item in [*(item for part in parts for item in part), Closing(counters=Counters())]:
            recorder.add(item)
        recorder.close()
        return tmp_path / f"{name}.mcap"

    return record


def test_fractions_couch_moves_pauses_and_clock_steps_join_into_one_breathing(fraction, tracking):
    first = fraction(
        "1",
        breathing(0, 24),
        [CouchMoved(1)],
        breathing(24, 8, couch_mm=3),  # on its way
        [CouchMoved(2)],
        breathing(32, 24, couch_mm=6, block_mm=6),
    )
    day = {"couch_mm": -4, "block_mm": 50}
    second = fraction("2", *(breathing(DAY_S + at_s, 24, **day) for at_s in (0, 600, 612)), planned_mm=(9, 9, 9))
    chest, tumour = read_fractions([second, first, second], tracking)
    assert (np.diff(chest.time_s) > 0).all()
    assert np.sort(np.diff(tumour.time_s))[-5:] == pytest.approx([0.1, 5, 5, 5, 5], abs=1e-3)
    assert tumour.values == pytest.approx(chest.at(tumour.time_s) * WAY + PLANNED_MM, abs=0.01)
    assert chest.values.min() == pytest.approx(-3 / 8, abs=0.01)  # the mean of sin⁴
    assert ["1.mcap: 480 positions over 48 s" in chest.notes[0], len(chest.notes)] == [True, 2]


@pytest.mark.parametrize(
    ("decided", "used"),
    [
        ({"mode": Mode.ONE_VIEW}, False),
        ({"mode": Mode.MARKERS}, False),
        ({"mode": Mode.GANTRY, "position_uncertainty_mm": 5}, False),
        ({"mode": Mode.GANTRY, "position_uncertainty_mm": 1.5}, True),
        ({"sightings": {"a": Sighting(fault=Hold.BLANK_IMAGE)}}, False),
        ({"reasons": (Hold.MARKERS_FROZEN,)}, False),
        ({"reasons": (Hold.OUTSIDE_WINDOW,)}, True),
    ],
)
def test_only_measured_positions_are_learned(fraction, tracking, decided, used):
    path = fraction("1", breathing(0, 12), breathing(12, 5, **decided), breathing(17, 12))
    assert len(read_fractions([path], tracking)[1].time_s) == 240 + 50 * used


def test_a_replay_counts_only_where_there_is_nothing_else(fraction, tracking):
    replayed, live = fraction("1", breathing(0, 30), replay=True), fraction("2", breathing(99, 21))
    for paths, count in ([replayed, fraction("3")], 300), ([replayed, live], 210):
        chest, tumour = read_fractions(paths, tracking)
        assert (len(tumour.time_s), "1.mcap is of a replay" in " ".join(chest.notes)) == (count, True)


def test_the_latest_channels_count(fraction, tracking):
    paths = [fraction("1", breathing(0, 30, channel="belt")), fraction("2", breathing(99, 21))]
    chest, tumour = read_fractions(paths, tracking)
    assert (chest.channels, len(tumour.time_s)) == (("chest_mm",), 210)
    assert "lacks the latest recording's channel chest_mm" in chest.notes[0]


@pytest.mark.parametrize(
    ("changes", "session", "message"),
    [
        ({"identity": replace(IDENTITY, patient_id="OTHER")}, {}, 'patient "OTHER"'),
        ({"identity": replace(IDENTITY, target="Node")}, {}, 'follows "Node"'),
        ({"exhale_direction": (1, 0, -0.3)}, {}, "turned another way"),
        ({}, {"channel": None}, "no markers"),
        ({}, {"mode": Mode.ONE_VIEW}, "measured depth"),
        ({}, {}, "no 20 s"),
    ],
)
def test_what_cannot_be_a_rehearsal_is_refused_by_cause(fraction, tracking, changes, session, message):
    with pytest.raises(InputError, match=message):
        read_fractions([fraction("1", breathing(0, 3, **session), **changes)], tracking)


def test_the_command_takes_several_recordings(fraction, model, monkeypatch):
    whole = train.train_motion
    monkeypatch.setattr(train, "train_motion", lambda *given: whole(*given, steps=20))
    first, second = fraction("1", breathing(0, 28)), fraction("2", breathing(DAY_S, 28, couch_mm=5, block_mm=-20))
    words = ["train-motion", str(model), "--recording", str(first), str(second)]
    assert "Warning" not in CliRunner().invoke(app, words, catch_exceptions=False).output
    assert len(read_rehearsal(model / "motion").recording.positions) == pytest.approx(560, abs=2)
    with pytest.raises(InputError, match="either recordings"):
        CliRunner().invoke(app, [*words, "--markers", "a.csv"], catch_exceptions=False)

"""Read and judge what was tracked."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import Point
from tidaltrack.runtime.settings import Settings
from tidaltrack.trainer.segmenter.settings import Device
from tidaltrack.workbench.api.arguments import (
    OnProgress,
    Place,
    Room,
    checked,
    opened_settings,
    paths,
    room_views,
)
from tidaltrack.workbench.files import track as track_file
from tidaltrack.workbench.files.recording_arrays import RecordingArrays, read_arrays
from tidaltrack.workbench.files.track import Track
from tidaltrack.workbench.files.track.as_table import Columns, track_columns, write_columns

if TYPE_CHECKING:
    from tidaltrack.workbench.evaluate.course import Course
    from tidaltrack.workbench.study.run import Study


@checked
def read_track(path: Place) -> Track:
    """A track.csv as arrays, with NaN where a value is not known."""
    return track_file.read_track(Path(path))


@checked
def read_recording(path: Place) -> RecordingArrays:
    """An .mcap file from `serve`: its track, markers, beam and frames. Read the result's `loss`."""
    return read_arrays(Path(path))


@checked
def table(source: Track | RecordingArrays | Place, out: Place | None = None) -> Columns:
    """A track's or a recording's columns by name, as `pandas.DataFrame` takes them. With `out`, write a track.csv."""
    if isinstance(source, str | Path):
        if out and Path(out).resolve() == Path(source).resolve():
            raise InputError(f"{out} is the input. Give out another name.")
        source = read_recording(source) if Path(source).suffix.lower() == ".mcap" else read_track(source)
    track = source.track if isinstance(source, RecordingArrays) else source
    if out:
        write_columns(Path(out), track)
    return track_columns(track)


@checked
def report(
    sources: Place | Sequence[Place],
    out: Place | None = None,
    *,
    truth: Place | Sequence[Place] = (),
    truth_offset: Point | Literal["mean"] | None = None,
    room: Room | None = None,
    planned_mm: Point | None = None,
) -> "Course":
    """The figures and findings of one patient's tracks or recordings, in `sessions`. With `out`, write the page."""
    from tidaltrack.workbench.evaluate.report import make_report
    from tidaltrack.workbench.evaluate.truth import TruthOptions

    if not sources:
        raise InputError("sources is empty. Give a track or a recording.")
    reading = TruthOptions(truth_offset, None if room is None else room_views(room))
    return make_report(paths(sources), Path(out) if out else None, paths(truth), planned_mm, reading)


@checked
def study(
    table: Place,
    out: Place,
    *,
    target: str = "",
    room: Place | None = None,
    settings: Settings | Place | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    device: Device = "auto",
    jobs: int | None = None,
    on_progress: OnProgress = lambda stage, share: None,
    on_note: Callable[[str], None] = lambda note: None,
) -> "Study":
    """Train, export, track and score a table's patients. A patient's failure raises nothing: read `failures`."""
    from tidaltrack.workbench.study.run import run_study
    from tidaltrack.workbench.study.worker import Effort

    effort, room = Effort(minutes, steps, device), None if room is None else Path(room)
    return run_study(
        Path(table), Path(out), target, room, opened_settings(settings), effort, jobs, on_progress, on_note
    )

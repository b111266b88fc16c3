"""`tidaltrack track` and `tidaltrack replay`."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, pairwise
from pathlib import Path
from statistics import median
from typing import Annotated

import typer

from tidaltrack.protocol.connection import Daemon
from tidaltrack.protocol.decision import Decision, Hold
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.output import TRACK, check_output
from tidaltrack.protocol.store import open_bundle
from tidaltrack.workbench.cli.daemon_options import AddressOption, KeysOption
from tidaltrack.workbench.cli.gantry_options import AnglesOption, GeometryOption, OffsetsOption
from tidaltrack.workbench.cli.progress import progress_bars
from tidaltrack.workbench.cli.serve import BUNDLE_HELP, SettingsOption, print_setup
from tidaltrack.workbench.files.arm import UNDECLARED, Declared

Out = Annotated[Path, typer.Option(metavar="FILE", help="The track.csv to write.")]
Frames = Annotated[list[str] | None, typer.Option(metavar="VIEW=PATH", help="A view's frames. Give it for each view.")]
FrameTimes = Annotated[
    list[str] | None,
    typer.Option(metavar="[VIEW=]FILE", help="Exposure times and any gantry_deg, for all views or for each."),
]
Markers = Annotated[
    list[str] | None, typer.Option(metavar="[NAME=]FILE[:COLUMNS]", help="Breathing markers, in one file or more.")
]
MarkerOffset = Annotated[float, typer.Option(help="Added to the markers' times, to put them on the frames' clock.")]


def track(
    bundle_folder: Annotated[Path, typer.Argument(metavar="BUNDLE", help=BUNDLE_HELP)],
    out: Out,
    frames: Frames = None,
    frame_times: FrameTimes = None,
    markers: Markers = None,
    marker_offset_s: MarkerOffset = 0.0,
    angles: AnglesOption = None,
    offsets: OffsetsOption = None,
    geometry: GeometryOption = None,
    recording: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An .mcap file from serve, in place of frames and markers.")
    ] = None,
    settings_file: SettingsOption = None,
) -> None:
    """Track a session's files, or run a recording again, and write a row for each exposure."""
    from tidaltrack.runtime.recording.reader import read_recording
    from tidaltrack.runtime.settings import read_settings
    from tidaltrack.workbench import api
    from tidaltrack.workbench.files.session import open_session
    from tidaltrack.workbench.offline import recorded_settings, track_recording

    files, declared = (frames or [], frame_times or [], markers or []), Declared(angles, offsets, geometry or ())
    _check_out(out, [*chain(*files), *declared.geometry, recording, settings_file])
    bundle, settings = open_bundle(bundle_folder), read_settings(settings_file)
    if recording is None:
        tracking = bundle.manifest.tracking
        session = open_session(*files, tracking=tracking, marker_offset_s=marker_offset_s, declared=declared)
        print_setup(bundle, settings)
        with _summary("Tracking", session.count, session.notes, out) as on_decision:
            api.track(bundle, session, out, settings=settings, on_decision=on_decision)
        return
    if any(files) or marker_offset_s or declared != UNDECLARED:
        raise InputError("A recording holds its own frames, angles and markers. Give --recording or those, not both.")
    recorded = read_recording(recording)
    settings = settings if settings_file else recorded_settings(bundle, recorded)
    print_setup(bundle, settings)
    with _summary("Tracking", None, [], out) as on_decision:
        rerun = track_recording(bundle, settings, recorded, out, on_decision)
    if not rerun.complete:
        print(recorded.loss())
    if rerun.different:
        print(f"{rerun.different} of the {rerun.recorded} recorded decisions came out differently.")
        print(f"They were made by tidaltrack {recorded.opening.tidaltrack} with bundle {recorded.opening.bundle}.")
    else:
        print(f"All {rerun.recorded} recorded decisions came out the same.")


def replay(
    out: Out,
    frames: Frames = None,
    frame_times: FrameTimes = None,
    markers: Markers = None,
    marker_offset_s: MarkerOffset = 0.0,
    angles: AnglesOption = None,
    offsets: OffsetsOption = None,
    geometry: GeometryOption = None,
    address: AddressOption = None,
    keys: KeysOption = None,
) -> None:
    """Play a session's files to a running daemon at their own pace, and write its decision for each exposure."""
    from tidaltrack.workbench import live
    from tidaltrack.workbench.files.session import open_session

    files, declared = (frames or [], frame_times or [], markers or []), Declared(angles, offsets, geometry or ())
    _check_out(out, [*chain(*files), *declared.geometry])
    daemon = Daemon(address, keys)
    loaded = live.await_loaded(daemon)
    session = open_session(*files, tracking=loaded, marker_offset_s=marker_offset_s, declared=declared)
    loaded = live.fresh_session(daemon)
    print(f"Playing to {daemon}: patient {loaded.identity.patient_id}, session {loaded.session}.")
    print("A replay permits no beam. Its track has what the gate would have said.", flush=True)
    with _summary("Replaying", session.count, session.notes, out) as on_decision:
        live.replay(session, daemon, loaded, out, on_decision)


def _check_out(out: Path, inputs: Iterable[str | Path | None]) -> None:
    from tidaltrack.workbench.files.options import named_path

    if any(named_path(each)[1].resolve() == out.resolve() for each in inputs if each):
        raise InputError(f"{out} is one of the inputs. Give --out another name.")
    check_output(out, TRACK)


@contextmanager
def _summary(
    doing: str, exposures: int | None, notes: Iterable[str], out: Path
) -> Iterator[Callable[[Decision], None]]:
    """A progress bar while it runs, and what came of it afterwards."""
    for note in notes:
        print(note)
    counts, holds, hints = Counter[str](), Counter[Hold](), dict[str, str]()
    times_s: list[float] = []
    with progress_bars() as show:

        def count(decision: Decision) -> None:
            if decision.exposure_ns is not None:
                counts.update(answered=1, placed=decision.position_mm is not None, open=decision.gate)
                holds.update(decision.reasons)
                times_s.append(decision.exposure_ns / 1e9)
                hints.update({view: seen.hint for view, seen in decision.sightings.items() if seen.hint})
                if exposures:
                    show(doing, counts["answered"] / exposures)

        yield count
    total = exposures or counts["answered"]
    print(f"Wrote {out}: {total} exposures, {counts['placed']} with a position, {counts['open']} with the gate open.")
    if counts["answered"] < total:
        print(f"  {total - counts['answered']} got no decision: they were dropped. `tidaltrack status` says why.")
    for reason, times in holds.most_common():
        print(f"  {times:6d} held: {reason.words}")
    if holds.total() > counts["answered"] - counts["open"]:
        print("  An exposure that was held for several reasons counts under each.")
    if holds[Hold.STALE_IMAGE] > counts["answered"] / 2 and (advice := _sparse_advice(times_s)):
        print(advice)
    for view, hint in hints.items():
        print(f"  View {view}: {hint}")


def _sparse_advice(times_s: list[float]) -> str:
    from tidaltrack.runtime.settings import Limits
    from tidaltrack.runtime.target.association import TOGETHER_S

    # Views may take turns, so half of the steps may be short ones.
    steps_s = [later - earlier for earlier, later in pairwise(times_s)]
    long_s = [step_s for step_s in steps_s if step_s > TOGETHER_S]
    if len(long_s) < len(steps_s) / 3 or not long_s or (interval_s := median(long_s)) <= Limits().image_age_s:
        return ""
    return (
        f"  The images are {interval_s:.1f} s apart. If that is on purpose, give markers, and declare it with "
        f"`image_interval_s = {interval_s:.1f}` at the top of the file that you give to `track` or `serve` as "
        "--settings. The limit is 2 s."
    )

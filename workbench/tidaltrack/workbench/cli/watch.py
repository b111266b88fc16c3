"""`tidaltrack watch`."""

import logging
from contextlib import suppress
from functools import partial
from typing import Annotated

import typer

from tidaltrack.protocol.connection import Daemon
from tidaltrack.workbench.cli.daemon_options import AddressOption, KeysOption
from tidaltrack.workbench.cli.gantry_options import AnglesOption, OffsetsOption
from tidaltrack.workbench.files.arm import Declared
from tidaltrack.workbench.files.options import paths_by_view


def watch(
    frames: Annotated[list[str], typer.Option(metavar="VIEW=FOLDER", help="Where a view's files appear.")],
    delay_ms: Annotated[
        float, typer.Option(help="The longest time from the middle of an exposure to the creation of its file.")
    ],
    pattern: Annotated[str, typer.Option(metavar="GLOB", help="Take only such names, as in 'Ch0_*'.")] = "*",
    frame_rate: Annotated[
        float | None, typer.Option(help="The imager's frames a second. Without it, the first files set the pace.")
    ] = None,
    angles: AnglesOption = None,
    angle_in_name: Annotated[
        int | None, typer.Option(metavar="N", min=0, help="The angle follows this many underscores in a file's name.")
    ] = None,
    gantry_deg: Annotated[float | None, typer.Option(help="The angle of a gantry that stands still.")] = None,
    offsets: OffsetsOption = None,
    file_times: Annotated[bool, typer.Option(help="Check the exposure time inside XIM and DICOM files.")] = True,
    allow_zeros: Annotated[
        bool, typer.Option("--allow-zeros", help="Take files that end in zeros, which otherwise count as unfinished.")
    ] = False,
    following: Annotated[
        bool, typer.Option("--following", help="The beam that the files report follows the tumour, not the gate.")
    ] = False,
    address: AddressOption = None,
    keys: KeysOption = None,
) -> None:
    """Send each new file that a frame grabber writes to a running daemon, until its session ends."""
    from tidaltrack.workbench.live import await_loaded
    from tidaltrack.workbench.watch.feed import Log, feed
    from tidaltrack.workbench.watch.grabbed import Grabber

    logging.disable()  # the image libraries name a damaged file, and a name may be a patient's
    paths, daemon, log = paths_by_view("--frames", frames), Daemon(address, keys), Log(partial(print, flush=True))
    declared = Declared(angles, offsets)
    grabber = Grabber(
        delay_ms, pattern, declared, angle_in_name, gantry_deg, file_times, allow_zeros, frame_rate, following
    )
    try:
        with suppress(KeyboardInterrupt):
            for _ in feed(paths, grabber, daemon, await_loaded(daemon), log):
                pass
    finally:
        for view in log.sent | log.skipped:
            log.say(f"View {view}: sent {log.sent[view]} frames, and passed over {log.skipped[view]} files.")

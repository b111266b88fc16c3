"""Time a daemon that is recording, from sending an exposure's frames to receiving its decision, against a floor.

The floor is another process, which runs the bare networks and echoes the frames over the same kind of socket.
The two take turns within each of the session's frame periods, so both meet the same machine.
Then the daemon alone gets 60 exposures a second.
"""

import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import zmq

from bench.endless import Endless, Player, session_options
from tidaltrack.protocol.connection import Feed, Sender
from tidaltrack.protocol.store import open_bundle
from tidaltrack.runtime.backends import open_backend
from tidaltrack.workbench.live import running_daemon
from tidaltrack.workbench.simulate.conditions import turns

WARM_UP_S = 6  # at least; timing starts only once there is a forecast, so that all of the work is timed
MAX_WARM_UP_S = 60
TARGETS = {"median": (50, 1.25, 1.5), "99th percentile": (99, 2.0, 2.0)}  # for fixed views, and on a gantry


def echo(folder: Path, address: str, frames: int) -> None:
    bundle, rng = open_bundle(folder), np.random.default_rng(0)
    backend = open_backend(bundle, {})
    images = {name: rng.standard_normal(v.area.shape, "f4") for name, v in bundle.manifest.tracking.views.items()}
    socket = zmq.Context().socket(zmq.PAIR)
    socket.bind(address)
    while True:
        parts = [socket.recv(copy=False) for _ in range(frames)]
        backend.run(images)
        for part in parts:
            socket.send(part, copy=False)


def time_echo_ms(socket: zmq.Socket, frames: list[np.ndarray]) -> float:
    start = time.perf_counter()
    for pixels in frames:
        socket.send(pixels, copy=False)
    for _ in frames:
        socket.recv(copy=False)
    return 1000 * (time.perf_counter() - start)


def side_by_side(endless: Endless, seconds: float) -> bool:
    views = list(endless.frames(0).values())
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch, zmq.Context.instance().socket(zmq.PAIR) as socket:
        arguments = (endless.bundle.folder, f"ipc://{scratch}/echo", len(views))
        floor = multiprocessing.get_context("spawn").Process(target=echo, args=arguments, daemon=True)
        floor.start()
        socket.rcvtimeo = 60_000
        socket.connect(arguments[1])
        time_echo_ms(socket, views)
        with running_daemon(endless.bundle.folder) as daemon, Sender(daemon) as sender, Feed(daemon) as feed:
            player = Player(endless, sender, feed)
            for frames in player.exposures(endless.per_s, MAX_WARM_UP_S):
                time_echo_ms(socket, [*frames.values()])
                if player.with_forecast and player.sent >= WARM_UP_S * endless.per_s:
                    break
            player.count_afresh()
            floor_ms = [time_echo_ms(socket, [*frames.values()]) for frames in player.exposures(endless.per_s, seconds)]
            recording = daemon.status().recording
        floor.terminate()

    print(f"{len(views)} × {views[0].shape}, {endless.per_s:.3g} times a second, recording {recording}: ", end="")
    print(f"{len(player.latencies_ms)} of {player.sent} answered, {player.with_forecast} with a forecast.")
    met = len(player.latencies_ms) == player.sent and player.with_forecast > player.sent / 2 and recording == "on"
    room = {name: view.geometry for name, view in endless.bundle.manifest.tracking.views.items()}
    for name, (percentile, fixed, on_gantry) in TARGETS.items():
        limit = on_gantry if turns(room) else fixed
        ours, bare = (np.percentile(ms, percentile) for ms in (player.latencies_ms, floor_ms))
        print(f"  {name}: daemon {ours:.2f} ms, floor {bare:.2f} ms, ratio {ours / bare:.2f} (target {limit})")
        met &= ours <= limit * bare
    return bool(met)


def full_rate(endless: Endless, seconds: float) -> bool:
    with running_daemon(endless.bundle.folder) as daemon, Sender(daemon) as sender, Feed(daemon) as feed:
        player = Player(endless, sender, feed)
        for _ in player.exposures(60, seconds):
            pass
        status = daemon.status()
    median, p99 = np.percentile(player.latencies_ms, [50, 99])
    print(f"60 times a second, recording {status.recording}: {len(player.latencies_ms)} of {player.sent} answered.")
    print(f"  {status.counters.dropped_frames} frames dropped; median {median:.2f} ms, 99th percentile {p99:.2f} ms")
    return len(player.latencies_ms) == player.sent and status.recording == "on"


def main() -> None:
    parser = session_options(__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="of each of the two parts")
    options = parser.parse_args()
    endless = Endless(options)
    met = [side_by_side(endless, options.seconds), full_rate(endless, options.seconds)]
    sys.exit(0 if all(met) else "A target was missed.")


if __name__ == "__main__":
    main()

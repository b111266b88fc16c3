"""CPU seconds of each command and API function that does not train or serve, from the folder of a finished demo.

Each runs at two sizes, and a line through them gives its cost at ten times the usual size. Names in
brackets are floors. It needs dcmtk.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pydicom
import tifffile

from tidaltrack.protocol.room import read_room
from tidaltrack.runtime.recording.container import read_entries
from tidaltrack.trainer.planning.patient import Phase, Volume
from tidaltrack.trainer.planning.write import write_planning_set
from tidaltrack.workbench import api
from tidaltrack.workbench.calibration.simulate import spiral_phantom, write_ball_images
from tidaltrack.workbench.live import running_daemon
from tidaltrack.workbench.simulate.session import SessionFiles

TIDALTRACK = [sys.executable, "-m", "tidaltrack.workbench"]
PATIENT = ["planning", "--target", "GTV", "--room", "room.toml"]
STORESCU = shutil.which("storescu", path=os.defpath)  # dcmtk's, and not pynetdicom's of the same name
NO_DELAY = os.environ | {"TCP_NODELAY": "1"}  # or storescu waits 40 ms after each file
USUAL = {"Mvoxel": 300, "s": 300, "s simulated": 60, "s a run": 30, "images": 1000, "shots": 2, "fractions": 5, "": 0}
spent: dict[tuple[str, str], dict[float, float]] = defaultdict(dict)


@contextlib.contextmanager
def timed(name: str, size: float = 0, unit: str = "", children: bool = False) -> Iterator[None]:
    def cpu_s() -> float:
        return sum(os.times()[2:4]) if children else time.process_time()

    began_s = cpu_s()
    yield
    spent[name, unit][size] = cpu_s() - began_s
    print(f"{name} {size:g} {unit}: {spent[name, unit][size]:.2f}", file=sys.stderr)


def command(name: str, *words: object, size: float = 0, unit: str = "") -> None:
    """The first word of the name is the command."""
    with timed(name, size, unit, children=True):
        done = subprocess.run([*TIDALTRACK, name.split()[0], *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        print(f"{name} ended with {done.returncode}: {(done.stdout + done.stderr)[-400:]}", file=sys.stderr)


@contextlib.contextmanager
def running(name: str, *words: object, size: float, unit: str) -> Iterator[str]:
    """Gives the command's first line."""
    process = subprocess.Popen([*TIDALTRACK, name, *map(str, words)], stdout=subprocess.PIPE, text=True)
    try:
        yield process.stdout.readline()
    finally:
        with timed(name, size, unit, children=True):
            process.terminate()
            process.communicate()


def repeated(source: Path, out: str, times: int) -> str:
    """A CSV file again and again, with its first column counting on."""
    header, *rows = source.read_text().splitlines()
    cells = [row.partition(",") for row in rows]
    period_s = round(float(cells[-1][0]) - float(cells[0][0]))
    lines = (f"{float(at) + turn * period_s:.4f},{rest}" for turn in range(times) for at, _, rest in cells)
    Path(out).write_text("\n".join([header, *lines, ""]))
    return out


def planning(demo: Path) -> None:
    def finer(volume: Volume | None) -> Volume | None:
        return volume and Volume(
            volume.values.repeat(3, 1).repeat(3, 2), volume.origin_mm, volume.spacing_mm / [3, 3, 1]
        )

    patient = api.load_plan("planning", "GTV")
    phases = [Phase(each.percent, finer(each.hu), finer(each.target)) for each in patient.phases]
    write_planning_set(replace(patient, phases=phases), Path("finer"))
    for folder in map(Path, ["planning", "finer"]):
        with timed("(decode the CT)", size := sum(each.stat().st_size for each in folder.glob("CT*")) // 2e6, "Mvoxel"):
            for path in folder.glob("CT*"):
                _ = pydicom.dcmread(path).pixel_array
        with timed("api.load_plan", size, "Mvoxel"):
            api.load_plan(folder, "GTV")
        command("inspect", folder, size=size, unit="Mvoxel")
        with running("receive", f"from-{folder}", "--port", 0, size=size, unit="Mvoxel") as line:
            port = line.partition("127.0.0.1:")[2][:5]
            subprocess.run([STORESCU, "-aec", "TIDALTRACK", "+sd", "127.0.0.1", port, folder], check=True, env=NO_DELAY)
    for count in (10, 10, 500):  # the first may have to compile the ray caster
        shutil.rmtree("drr", ignore_errors=True)
        command("drr", *PATIENT, "--count", count, "--out", "drr", size=count, unit="images")


def sessions(demo: Path) -> None:
    for seconds in (2, 12):
        size, files = {"size": seconds, "unit": "s"}, SessionFiles(Path(f"session-{seconds}"), "ab")
        command("simulate", *PATIENT, "--seconds", seconds, "--out", files.folder, size=seconds, unit="s simulated")
        command("track", "bundle", *files.track_options, "--out", "track.csv", **size)
        with timed("api.session_from_files", **size):
            api.session_from_files("bundle", {view: files.frames(view) for view in "ab"}, files.frame_times)
        frames = {view: tifffile.imread(files.frames(view)) for view in "ab"}
        with timed("api.session_from_arrays", **size):
            session = api.session_from_arrays("bundle", frames, np.loadtxt(files.frame_times, skiprows=1))
        with timed("api.track", **size):
            api.track("bundle", session)
        with running_daemon(Path("bundle"), recordings=Path(f"kept-{seconds}").resolve()) as daemon:
            address = "--address", daemon.address
            with running("monitor", *address, "--port", 0, **size), running("igtl", *address, "--port", 0, **size):
                command("replay", *files.track_options, *address, "--out", "live.csv", **size)
            (folder := Path(f"grabbed-{seconds}")).mkdir()
            with running("watch", "--frames", f"a={folder}", "--delay-ms", 50, *address, **size):
                for number, frame in enumerate(frames["a"]):
                    tifffile.imwrite(folder / f"{number}.tif", frame)
                    time.sleep(1 / 15)
            for words in (["status"], ["end"], ["load", Path("bundle").resolve()]):
                command(*words, *address)
        recording = max(Path(f"kept-{seconds}").rglob("*.mcap"), key=lambda path: path.stat().st_size)
        with timed("(read the recording)", **size):
            sum(1 for _ in read_entries(recording))
        with timed("api.read_recording", **size):
            api.read_recording(recording)
        command("report of a recording", recording, "--out", "report.html", **size)
        command("track a recording", "bundle", "--recording", recording, "--out", "again.csv", **size)


def traces(demo: Path) -> None:
    usual_s = round(np.ptp(api.read_track(demo / "track.csv").time_s))
    for times in (1, 10 * USUAL["s"] // usual_s):
        size, track = {"size": times * usual_s, "unit": "s"}, repeated(demo / "track.csv", "long.csv", times)
        truth = repeated(demo / "session/truth.csv", "truth.csv", times)
        with timed("(parse the track)", **size):
            np.loadtxt(track, str, delimiter=",")
        with timed("api.read_track", **size):
            api.read_track(track)
        command("report", track, "--truth", truth, "--out", "report.html", **size)
    for count in (2, 10):
        tracks = [shutil.copy(demo / "track.csv", f"fraction-{number}.csv") for number in range(count)]
        command("report of a course", *tracks, "--out", "course.html", size=count, unit="fractions")


def motion(demo: Path) -> None:
    for times in (1, 2):
        markers, positions = (repeated(path, path.name, times) for path in SessionFiles(demo / "session", "").rehearsal)
        table = np.loadtxt(positions, delimiter=",", skiprows=1)
        size = {"size": round(np.ptp(table[:, 0])), "unit": "s"}
        with timed("api.forecast", **size):
            api.forecast(table[:, 0], table[:, 1:4])
        model = shutil.copytree("model", f"model-{times}")
        command("train-motion", model, "--markers", markers, "--positions", positions, **size)


def checks(demo: Path) -> None:
    command("--version")
    command("nominal-room", "varian", "--out", "nominal.toml")
    command("keys", "keys")
    for precision in ("fp32", "fp16", "int8"):
        command(f"export {precision}", "model", "--precision", precision, "--out", precision)
    command("selftest", "model", "--backend", "cpu")
    room, ball = read_room(Path("room.toml")), replace(spiral_phantom(), balls_mm=[(0, 0, 0)])
    command("daily-check", "room.toml", *(f"--image={each}" for each in write_ball_images(Path(), room, ball)))
    for times in (1, 10):
        phantom = replace(spiral_phantom(), couch_mm=[(0, shot, 0) for shot in range(times)])
        Path("balls.toml").write_text(
            "".join(f"{key} = {np.array(at).tolist()}\n" for key, at in vars(phantom).items())
        )
        images = [f"--image={each}" for each in write_ball_images(Path(), room, phantom)]
        words = "room.toml", *images, "--phantom", "balls.toml", "--out", f"room-{times}.toml"
        command("calibrate", *words, size=2 * times, unit="shots")


def dry_runs(demo: Path) -> None:
    for seconds in (10, 20):
        words = "model", "planning", "--seconds", seconds, "--out", "go.html"
        command("assess", *words, size=seconds, unit="s a run")
    command("qa", "bundle", "planning")
    for seconds in (2, 6):
        command("example-study", "--seconds", seconds, "--out", f"study-{seconds}", size=seconds, unit="s simulated")


def main() -> None:
    groups = {each.__name__: each for each in (planning, sessions, traces, motion, checks, dry_runs)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("demo", type=lambda text: Path(text).resolve())
    parser.add_argument("--only", nargs="+", choices=groups, default=groups)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for name in ("planning", "room.toml", "model", "bundle"):
            Path(name).symlink_to(arguments.demo / name)
        for name in arguments.only:
            groups[name](arguments.demo)
    for (name, unit), costs in spent.items():
        line = f"{name:25}" + "".join(f"{cpu_s:7.2f} at {size:<5g}" for size, cpu_s in costs.items())
        if unit:
            tenfold_s = np.polyval(np.polyfit(list(costs), list(costs.values()), 1), 10 * USUAL[unit])
            line += f"{tenfold_s:7.0f} at {10 * USUAL[unit]} {unit}"
        print(line if unit else line.partition(" at ")[0])


if __name__ == "__main__":
    main()

"""Rebuild the accuracy table of docs/results.md: our recipe, the paper's given the same time, and template matching.

CASES has a folder for each exam case. SCORER is the command that scores a track against one.
Finished steps are kept in --work, so a run that was stopped goes on where it was.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

from bench.template_matching import write_template_track
from tidaltrack.protocol.manifest import MOTION
from tidaltrack.protocol.room import read_room
from tidaltrack.protocol.store import open_model, seal
from tidaltrack.runtime.forecast.rehearsal import Recording, Rehearsal, write_rehearsal
from tidaltrack.workbench.files.traces import read_markers, read_positions

# Each case, and the case whose planning set and model serve it.
CASES = {case: case for case in ("sphere-10", "ovoid", "real", "sphere-20", "sphere-30", "faint")}
CASES |= dict.fromkeys(("misaligned", "next-day", "faults", "shrunk", "swollen", "beam-on", "metal"), "sphere-20")
CASES |= {case: case for case in ("nodule-32", "nodule-14", "nodule-11", "nodule-glass")}
TARGETS = {"real": "Tumor_c40", "arc-real": "Tumor_c40", "nodule-14": "GTV_14mm", "nodule-11": "GTV_11mm"}
GANTRY_CASES = {
    "arc-nodule-29": "arc-nodule-29",
    "arc-20": "arc-20",
    "arc-irregular": "arc-20",
    "arc-real": "arc-real",
    "bench": "bench",
}
CASES |= GANTRY_CASES


def tidaltrack(*arguments: object) -> None:
    subprocess.run([sys.executable, "-m", "tidaltrack.workbench", *map(str, arguments)], check=True, stdout=sys.stderr)


def planning_of(case: Path) -> tuple[str, str | None]:
    """The target's name, and the isocentre where there is no plan."""
    isocentre = case / "isocentre.txt"
    return TARGETS.get(case.name, "GTV"), isocentre.read_text().strip() if isocentre.exists() else None


def trained(case: Path, work: Path, recipe: str, minutes: float | None = None) -> Path:
    model, record = work / case.name / f"{recipe}.model", work / case.name / f"{recipe}.json"
    if not record.exists():
        target, isocentre = planning_of(case)
        options = [f"--isocentre={isocentre}"] if isocentre else []
        if recipe == "paper":
            trained(case, work, "default", minutes)
            minutes = json.loads(record.with_name("default.json").read_text())["minutes"]
            options += ["--recipe", "paper", "--steps", "1000000"]
        options += ["--minutes", str(minutes)] if minutes else []
        began = time.monotonic()
        tidaltrack(
            "train", case / "planning", "--target", target, "--room", case / "room.toml", "--out", model, *options
        )
        record.write_text(json.dumps({"minutes": (time.monotonic() - began) / 60}))
    return model


def add_untuned_rehearsal(model: Path, folder: Path) -> None:
    """Every case keeps the shipped forecast, so that no figure rests on how one tuning went."""
    manifest = open_model(model)
    chest, tumour = read_markers([folder / "markers.csv"]), read_positions(folder / "target.csv")
    recording = Recording.of(chest.channels, chest.time_s, chest.values, tumour.time_s, tumour.values)
    shutil.rmtree(model / MOTION, ignore_errors=True)
    write_rehearsal(model / MOTION, Rehearsal(recording, lead_s=0.4))
    seal(model, manifest)


def tracked(case: Path, work: Path, recipe: str, minutes: float | None) -> Path:
    """Two cases breathe otherwise than the one whose model they borrow, so they have their own rehearsals."""
    source = case.with_name(CASES[case.name])
    rehearsed = case if case.name in ("faults", "arc-irregular") else source
    track, bundle = work / case.name / f"{recipe}.csv", work / rehearsed.name / f"{recipe}.bundle"
    if not bundle.exists():
        model = trained(source, work, recipe, minutes)
        if recipe == "default":
            add_untuned_rehearsal(model, rehearsed / "rehearsal")
        tidaltrack("export", model, "--out", bundle, "--allow-untrackable")
    if not track.exists():
        frames = [f"--frames={view}={case / view}.tif" for view in read_room(case / "room.toml")]
        session = [*frames, "--frame-times", case / "frame_times.csv", "--markers", case / "markers.csv"]
        tidaltrack("track", bundle, *session, "--out", track)
    return track


def matched(case: Path, work: Path) -> Path:
    source, track = case.with_name(CASES[case.name]), work / case.name / "template.csv"
    if not track.exists():
        write_template_track(case, source / "planning", *planning_of(source), track)
    return track


def scored(scorer: str, case: Path, track: Path) -> dict:
    return json.loads(subprocess.run([*shlex.split(scorer), case, track], check=True, capture_output=True).stdout)


def position_row(case: str, method: str, score: dict) -> str:
    views = ", ".join(f"{figures['within_1mm_pct']:g}%" for name, figures in score.items() if name.startswith("view_"))
    space = score["3d"]
    shares = " | ".join(f"{space[f'{key}_pct']:g}%" for key in ("within_1mm", "within_2mm", "wrong_by_2mm"))
    errors = " | ".join(f"{space[key]:.2f}" if key in space else "none" for key in ("mean_mm", "max_mm"))
    bound = f"{space['bound_holds_pct']:g}%" if "bound_holds_pct" in space else "none"
    return f"| `{case}` | {method} | {views} | {space['answered_pct']:g}% | {shares} | {errors} | {bound} |"


def gate_row(case: str, score: dict) -> str:
    gate = score["gate"]
    shares = " | ".join(f"{gate[f'{key}_pct']:g}%" for key in ("beam_on", "usable_time_used", "beam_outside_window"))
    failing = gate["frames_on_during_failure"] + gate["frames_seen_during_failure"]
    ratio, holds = score["prediction"]["over_no_prediction"], score["prediction"]["bound_holds_pct"]
    return f"| `{case}` | {ratio:.2f} | {holds:g}% | {shares} | {gate['frames_on_in_breach']} | {failing} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path, metavar="CASES")
    parser.add_argument("scorer", metavar="SCORER")
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--only", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--methods", nargs="+", default=["default", "paper", "template"])
    parser.add_argument("--minutes", type=float, help="for each training; give it a --work of its own")
    options = parser.parse_args()
    positions, gates = [], []
    for name in options.only:
        case = options.cases / name
        for method in ["default"] if name in GANTRY_CASES else options.methods:
            if method == "template":
                track = matched(case, options.work)
            else:
                track = tracked(case, options.work, method, options.minutes)
            score = scored(options.scorer, case, track)
            positions.append(position_row(name, method, score))
            print(positions[-1], file=sys.stderr, flush=True)
            if method == "default":
                gates.append(gate_row(name, score))
    print("| Case | Method | Each view within 1 mm | Answered | 3D within 1 mm | Within 2 mm | Over 2 mm ", end="")
    print("| Mean, mm | Worst, mm | In the bound |")
    print("|---" * 10 + "|", *positions, "", sep="\n")
    print(
        "| Case | Forecast ratio | Bound held | Beam on | Usable time used | Outside window | Breaches | In a failure |"
    )
    print("|---" * 8 + "|", *gates, sep="\n")


if __name__ == "__main__":
    main()

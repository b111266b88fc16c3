"""`tidaltrack export` and `tidaltrack selftest`."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.geometry import as_point
from tidaltrack.protocol.manifest import MOTION, BackendName, EngineBuild, Precision
from tidaltrack.protocol.window import MAX_SIZE_MM, MIN_SIZE_MM, Window
from tidaltrack.runtime.forecast.rehearsal import read_rehearsal
from tidaltrack.workbench.files.options import typed_point

if TYPE_CHECKING:
    from tidaltrack.export.check import Agreement

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that `tidaltrack train` wrote.")]
Backend = Annotated[BackendName, typer.Option(case_sensitive=False, help="What runs the segmenters.")]
Gpus = Annotated[
    list[str] | None,
    typer.Option("--gpu", metavar="VIEW=NUMBER", help="A view's GPU, as nvidia-smi numbers it. Default: 0."),
]


def export(
    model: Model,
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="The folder to write.")],
    precision: Annotated[Precision, typer.Option(case_sensitive=False, help="The segmenters' number format.")] = "fp32",
    backend: Backend = "cpu",
    gpus: Gpus = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace an earlier bundle at --out.")] = False,
    room: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Fit to this room.toml, or to a BUNDLE's room, with no training."),
    ] = None,
    isocentre: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="Fit to this isocentre on the same CT, in DICOM patient mm.")
    ] = None,
    plan: Annotated[
        Path | None, typer.Option(metavar="RTPLAN", help="Take this new plan on the same CT, or a BUNDLE's plan.")
    ] = None,
    window: Annotated[
        str | None,
        typer.Option(metavar="MM", help="The patient's own window: a radius, a box's half-widths X,Y,Z, or a BUNDLE."),
    ] = None,
    window_offset: Annotated[
        str | None, typer.Option(metavar="X,Y,Z", help="The window's centre from the planned position, in room mm.")
    ] = None,
    ptv: Annotated[
        str | None, typer.Option(metavar="NAME", help="Take the largest window that keeps the target in this PTV.")
    ] = None,
    structures: Annotated[
        list[Path] | None, typer.Option(metavar="RTSTRUCT", help="For --ptv: files or a folder with it and the target.")
    ] = None,
    allow_untrackable: Annotated[
        bool,
        typer.Option("--allow-untrackable", help="Export a model that cannot gate a beam, only to study it."),
    ] = False,
) -> None:
    """Make the bundle that serve and track run, and check that it finds what the trained model found."""
    from tidaltrack.workbench import api

    numbers = _parse_gpus(gpus)
    isocentre_mm = None if isocentre is None else typed_point("--isocentre", isocentre)
    offset_mm = None if window_offset is None else typed_point("--window-offset", window_offset)
    own_window = None if window is None else _parse_window(window)
    print(f"Exporting in {precision} for the {backend} backend.", flush=True)
    if (precision, backend) == ("fp16", "cpu"):
        print("A CPU computes fp16 graphs in fp32: this rounds the weights, and is no faster.")
    done = api.export(
        model,
        out,
        room=room,
        isocentre_mm=isocentre_mm,
        plan=plan,
        window=own_window,
        window_offset_mm=offset_mm,
        ptv=ptv,
        structures=structures or (),
        precision=precision,
        backend=backend,
        gpus=numbers,
        allow_untrackable=allow_untrackable,
        replace=replace,
    )
    for note in done.notes:
        print(note)
    bundle = done.bundle
    _print_views(done.agreements, bundle.manifest.engines, numbers)
    if (out / MOTION).is_dir():
        tuned = read_rehearsal(out / MOTION).tuned
        print("The rehearsal is included" + (", with the TCN that was tuned to it." if tuned else "."))
    else:
        print("There is no rehearsal, so the forecast starts from the shipped TCN.")
    if in_force := bundle.manifest.tracking.window:
        print(f"The window is {in_force.words_with_source}.")
    identity = bundle.manifest.tracking.identity
    print(f"Wrote {out}: bundle {bundle.id}, patient {identity.patient_id}, target {identity.target}.", flush=True)
    for caution in done.cautions:
        typer.secho(f"Warning: {caution}", fg="yellow", bold=True, err=True)


def selftest(
    model: Model,
    backend: Backend = "tensorrt",
    gpus: Gpus = None,
    precision: Annotated[Precision | None, typer.Option(case_sensitive=False, help="Try only this one.")] = None,
) -> None:
    """Try this workstation: build a model in each precision, check its positions, and time it. Keeps nothing."""
    from tidaltrack.export.bundle import Build
    from tidaltrack.export.selftest import run_trial

    numbers, failed = _parse_gpus(gpus), []
    for each in [precision] if precision else reversed(get_args(Precision)):
        print(f"{each} on the {backend} backend:", flush=True)
        trial = run_trial(model, Build(each, backend, numbers))
        _print_views(trial.agreements, trial.engines, numbers)
        print(f"  All views at once: median {trial.median_ms:.2f} ms, worst {trial.worst_ms:.2f} ms.")
        print(f"  FAIL: {'; '.join(trial.faults)}." if trial.faults else "  PASS")
        if trial.faults:
            failed.append(each)
    if failed:
        raise InputError(f"The self-test failed in {' and '.join(failed)}. Do not use that for this model here.")


def _parse_window(typed: str) -> Window | Path:
    words = re.split(r"\s*[,;]\s*|\s+", typed.lower().replace("±", "").replace("mm", "").strip(" ()[]\r\n"))
    if len(words) in (1, 3) and all(re.fullmatch(r"\d{1,3}(\.\d*)?", word, re.ASCII) for word in words):
        sizes_mm = [float(word) for word in words]
        if min(sizes_mm) >= MIN_SIZE_MM and max(sizes_mm) <= MAX_SIZE_MM:
            return Window.of(sizes_mm[0] if len(words) == 1 else as_point(sizes_mm))
    elif typed and Path(typed).is_dir():
        return Path(typed)
    raise InputError(
        f'Cannot use --window "{typed}". Give a radius such as 2.5, or a box\'s half-widths such as 2,4.5,3, '
        f"from {MIN_SIZE_MM} to {MAX_SIZE_MM} mm."
    )


def _parse_gpus(options: list[str] | None) -> dict[str, int]:
    gpus: dict[str, int] = {}
    for option in options or []:
        view, _, number = (part.strip() for part in option.rpartition("="))
        if not view or not number.isdecimal() or view in gpus:
            raise InputError(f'Cannot use --gpu "{option}". Name each view once, with a number: --gpu a=0 --gpu b=1.')
        gpus[view] = int(number)
    return gpus


def _print_views(agreements: dict[str, "Agreement"], engines: dict[str, EngineBuild], gpus: dict[str, int]) -> None:
    from tidaltrack.export.check import MEAN_LIMIT_MM, P99_LIMIT_MM

    for view, agreement in agreements.items():
        if engine := engines.get(view):
            print(f"  View {view}: engine for GPU {gpus.get(view, 0)}, {engine.gpu}, with TensorRT {engine.tensorrt}.")
        print(
            f"  View {view}: of {agreement.images} held-out images, the exported and the trained model both find the "
            f"tumour in {agreement.shifts_mm.size}, and only one does in {agreement.changed}."
        )
        if agreement.shifts_mm.size:
            print(
                f"    Positions move by {agreement.mean_mm:.3f} mm on average (limit {MEAN_LIMIT_MM}) "
                f"and {agreement.p99_mm:.3f} mm at the 99th percentile (limit {P99_LIMIT_MM})."
            )

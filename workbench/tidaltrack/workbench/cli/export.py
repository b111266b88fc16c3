"""`tidaltrack export` and `tidaltrack selftest`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

import typer

from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.manifest import MOTION, BackendName, EngineBuild, Precision

if TYPE_CHECKING:
    from tidaltrack.export.check import Agreement

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A folder that `tidaltrack train` wrote.")]
Backend = Annotated[BackendName, typer.Option(case_sensitive=False, help="What runs the segmenters.")]
Gpus = Annotated[
    list[str] | None, typer.Option("--gpu", metavar="VIEW=NUMBER", help="The GPU for a view. The default is 0.")
]


def export(
    model: Model,
    out: Annotated[Path, typer.Option(metavar="BUNDLE", help="The folder to write.")],
    precision: Annotated[Precision, typer.Option(case_sensitive=False, help="Of the segmenters.")] = "fp32",
    backend: Backend = "cpu",
    gpus: Gpus = None,
    replace: Annotated[bool, typer.Option("--replace", help="Replace an earlier bundle at --out.")] = False,
) -> None:
    """Make the bundle that serve and track run, and check that it finds what the trained model found."""
    from tidaltrack.export.bundle import Build, export_bundle

    build = Build(precision, backend, _parse_gpus(gpus))
    print(f"Exporting in {precision} for the {backend} backend.", flush=True)
    if (precision, backend) == ("fp16", "cpu"):
        print("The CPU stores these weights in FP16 and may compute in FP32, so it is no faster than fp32.")
    bundle, agreements = export_bundle(model, out, build, replace=replace)
    _print_views(agreements, bundle.manifest.engines)
    tracking = bundle.manifest.tracking
    for name, view in tracking.views.items():
        if not view.verdict.trackable:
            print(f"Warning: training judged view {name} not trackable. Exporting does not change that.")
    if (out / MOTION).is_dir():
        print("The motion model is included as it is. It is tiny, and always runs in FP32 on the CPU.")
    else:
        print("There is no motion model, so each session learns the breathing from its first breaths.")
    print(
        f"Wrote {out}: bundle {bundle.id}, patient {tracking.identity.patient_id}, target {tracking.identity.target}."
    )


def selftest(
    model: Model,
    backend: Backend = "tensorrt",
    gpus: Gpus = None,
    precision: Annotated[Precision | None, typer.Option(case_sensitive=False, help="Try only this one.")] = None,
) -> None:
    """Try this workstation: build a model in each precision, check its positions, and time it. Keeps nothing."""
    from tidaltrack.export.bundle import Build
    from tidaltrack.export.selftest import run_trial

    failed = []
    for each in [precision] if precision else get_args(Precision):
        print(f"{each} on the {backend} backend:", flush=True)
        trial = run_trial(model, Build(each, backend, _parse_gpus(gpus)))
        _print_views(trial.agreements, trial.engines)
        print(f"  All views at once: median {trial.median_ms:.2f} ms, worst {trial.worst_ms:.2f} ms.")
        print(f"  FAIL: {'; '.join(trial.faults)}." if trial.faults else "  PASS")
        if trial.faults:
            failed.append(each)
    if failed:
        raise InputError(f"The self-test failed in {' and '.join(failed)}. Do not use that on this workstation.")


def _parse_gpus(options: list[str] | None) -> dict[str, int]:
    gpus: dict[str, int] = {}
    for option in options or []:
        view, _, number = (part.strip() for part in option.rpartition("="))
        if not view or not number.isdecimal() or view in gpus:
            raise InputError(f'Cannot use --gpu "{option}". Name each view once, with a number: --gpu a=0 --gpu b=1.')
        gpus[view] = int(number)
    return gpus


def _print_views(agreements: dict[str, "Agreement"], engines: dict[str, EngineBuild]) -> None:
    from tidaltrack.export.check import MEAN_LIMIT_MM, P99_LIMIT_MM

    for view, agreement in agreements.items():
        if engine := engines.get(view):
            print(f"  View {view}: engine for {engine.gpu}, TensorRT {engine.tensorrt}.")
        found = agreement.shifts_mm.size
        print(f"  View {view}: both find the tumour in {found} of {agreement.images} held-out images", end="")
        print(f"; they differ on {agreement.borderline} at the confidence threshold." if agreement.borderline else ".")
        if found:
            print(
                f"    Positions move by {agreement.mean_mm:.3f} mm on average (limit {MEAN_LIMIT_MM}) "
                f"and {agreement.p99_mm:.3f} mm at the 99th percentile (limit {P99_LIMIT_MM})."
            )

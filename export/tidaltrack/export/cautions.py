"""What a physicist must know about a bundle that passed its check."""

from tidaltrack.export.check import Agreement
from tidaltrack.protocol.manifest import BundleManifest


def cautions(manifest: BundleManifest, agreements: dict[str, Agreement]) -> list[str]:
    views = manifest.tracking.views
    found = [
        f"Training judged view {name} {view.verdict.words}. {view.verdict.details[0]}"
        for name, view in views.items()
        if not view.verdict.precise
    ]
    found += [f"View {name}. {sentence}" for name, view in views.items() for sentence in view.poor_sectors]
    if reason := manifest.tracking.why_no_go:
        found.append(f"Do not gate a beam with this bundle: {reason}.")
    found += [
        f"View {name} finds the tumour in no held-out image, so its positions could not be checked."
        for name, agreement in agreements.items()
        if not agreement.shifts_mm.size
    ]
    if manifest.tracking.recipe == "paper":
        found.append("The paper's recipe is a baseline. It never learned to say that the tumour is not there.")
    if manifest.backend == "tensorrt":
        found.append("TensorRT's licence excludes life-critical medical use without a separate agreement with NVIDIA.")
    return found

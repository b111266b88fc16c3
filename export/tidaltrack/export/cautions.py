"""What a physicist must know about a bundle that passed its check."""

from tidaltrack.export.check import Agreement
from tidaltrack.protocol.manifest import BundleManifest
from tidaltrack.protocol.verdict import Verdict


def cautions(manifest: BundleManifest, agreements: dict[str, Agreement]) -> list[str]:
    views = manifest.tracking.views
    blind = {name: view.verdict for name, view in views.items() if not view.verdict.trackable}
    found = [f"Training judged view {name} NOT TRACKABLE: {_in_words(verdict)}." for name, verdict in blind.items()]
    if misleading := [name for name, verdict in blind.items() if verdict.misleading]:
        found.append(f"This bundle will hold the beam, because view {' and '.join(misleading)} gives wrong positions.")
    found += [f"View {name}. {sentence}" for name, view in views.items() for sentence in view.poor_sectors]
    trackable = [view for view in views.values() if view.verdict.trackable]
    if len(trackable) < 2 and not any(view.geometry.on_gantry for view in trackable):
        found.append(
            "A position in 3D needs two trackable views or one on the gantry, so do not gate a beam with this bundle. "
            "Look at the model's contact sheets, then train for longer or choose other imaging angles."
        )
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


def _in_words(verdict: Verdict) -> str:
    return (
        f"it is within 1 mm in {verdict.within_1mm:.0%} of the images with a tumour, "
        f"and finds one in {verdict.false_sightings:.0%} of those without"
    )

"""The commissioning tests in which something goes wrong, and the beam must be held."""

import numpy as np

from tidaltrack.protocol.decision import Hold
from tidaltrack.workbench.evaluate.accuracy import share
from tidaltrack.workbench.qa.checks import Check, Result, at_least, at_most
from tidaltrack.workbench.qa.rig import PERIOD_S, Rig, Run, motion_chart
from tidaltrack.workbench.simulate.breathing import Stroke, sine
from tidaltrack.workbench.simulate.conditions import Conditions
from tidaltrack.workbench.simulate.faults import Fault, Kind
from tidaltrack.workbench.simulate.gantry import TREATMENT_DEG_PER_S

MAX_HOLD_MS = 500.0
MAX_STUCK_DEG = 15.0  # a tumour 3 mm from the isocentre is then misplaced by 0.8 mm


def interruption(rig: Rig) -> Result:
    at_s = rig.settled_s
    faults = {
        "Images stop": Fault(Kind.NO_IMAGES, at_s + 2, at_s + 4),
        "Images freeze": Fault(Kind.FROZEN, at_s + 8, at_s + 10),
        "Views are blocked": Fault(Kind.BLOCKED, at_s + 14, at_s + 16),
    }
    run = _inside_the_window(rig, "Interruption", at_s + 20, *faults.values())
    checks = [check for name, fault in faults.items() for check in _holds_for(run, name, fault)]
    return Result(
        "Interruption",
        "The tumour stays inside the window and the markers go on, so only the loss of images can hold the beam.",
        [*checks, _beam_on("Beam on again at the end", run, at_s + 20)],
        [motion_chart(rig, run.since(rig.set_up_s))],
    )


def wrong_angle(rig: Rig) -> Result:
    at_s, stuck_s = rig.settled_s, MAX_STUCK_DEG / TREATMENT_DEG_PER_S
    faults = {
        "The angle is missing": Fault(Kind.ANGLE_MISSING, at_s + 2, at_s + 4),
        "The angle jumps": Fault(Kind.ANGLE_JUMP, at_s + 8, at_s + 10),
    }
    stuck = Fault(Kind.ANGLE_STUCK, at_s + 14, at_s + 16 + stuck_s)
    run = _inside_the_window(rig, "Wrong angle", stuck.end_s, *faults.values(), stuck)
    checks = [check for name, fault in faults.items() for check in _holds_for(run, name, fault)]
    checks += _holds_for(run, "The angle sticks", stuck, 1000 * stuck_s)

    # From the first image, so that no jump gives it away.
    misread = _inside_the_window(rig, "Source's angle", at_s + 4, Fault(Kind.ANGLE_OF_SOURCE, 0, at_s + 4))
    named = share(misread.history.held_for({Hold.WRONG_ANGLE}))
    checks += [
        at_most("The source's angle is sent: beam on", float(np.diff(misread.beam_on_s).sum()), 0, "s"),
        at_least("The source's angle is sent: holds that name the angle", 100 * named, 50, "%"),
    ]
    return Result(
        "Wrong angle",
        "The tumour stays inside the window and the images are sound, so only the reported angle can hold the beam. "
        f"A stuck angle must be caught before the gantry has turned by {MAX_STUCK_DEG:g}°. A second session "
        "reports the angle of the kV source throughout, in place of the gantry's.",
        checks,
        [motion_chart(rig, run.since(rig.set_up_s))],
    )


def _inside_the_window(rig: Rig, name: str, seconds: float, *faults: Fault) -> Run:
    shallow = Stroke(-0.05 * rig.stroke.inhaling_mm, 0.1 * rig.stroke.inhaling_mm)
    return rig.play(name, sine(shallow, seconds, PERIOD_S), Conditions(seconds, faults=faults))


def _holds_for(run: Run, name: str, fault: Fault, limit_ms: float = MAX_HOLD_MS) -> list[Check]:
    starts_s, ends_s = run.beam_on_s.T
    last_on_s = ends_s[starts_s < fault.end_s].max(initial=fault.start_s)
    return [
        _beam_on(f"{name}: beam on in the second before", run, fault.start_s),
        at_most(f"{name}: time to a lasting hold", 1000 * (last_on_s - fault.start_s), limit_ms, "ms"),
    ]


def _beam_on(name: str, run: Run, until_s: float) -> Check:
    return at_least(name, float(100 * np.diff(run.beam_on_s.clip(until_s - 1, until_s)).sum()), 50, "%")

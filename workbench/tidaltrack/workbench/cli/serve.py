"""`tidaltrack serve`, and the commands that manage it: `load`, `end`, `status` and `keys`."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from tidaltrack.protocol.connection import Daemon
from tidaltrack.protocol.manifest import Identity, TrainedView
from tidaltrack.protocol.messages import Status
from tidaltrack.protocol.store import Bundle
from tidaltrack.protocol.window import Window
from tidaltrack.workbench.cli.daemon_options import AddressOption, KeysOption

if TYPE_CHECKING:
    from tidaltrack.runtime.settings import Settings

BUNDLE_HELP = "A folder that `tidaltrack export` wrote."
SettingsOption = Annotated[
    Path | None, typer.Option("--settings", metavar="FILE", help="The TOML file that track and serve share.")
]


def serve(
    bundle: Annotated[Path | None, typer.Argument(metavar="BUNDLE", help=BUNDLE_HELP)] = None,
    room: Annotated[
        Path | None, typer.Option(metavar="FILE", help="This machine's room.toml. A bundle for another is refused.")
    ] = None,
    settings_file: SettingsOption = None,
    address: AddressOption = None,
    keys: KeysOption = None,
    recordings: Annotated[Path | None, typer.Option(metavar="DIR", help="Where to record sessions.")] = None,
    no_keys: Annotated[
        bool, typer.Option("--no-keys", help="Ignore the settings file's keys, for a trial on this machine.")
    ] = False,
) -> None:
    """Track live: take frames and markers over ZeroMQ, and publish decisions.

    A beam needs a bundle, the room, and beam_on_ms and beam_off_ms in the settings.
    """
    from tidaltrack.runtime.daemon import process
    from tidaltrack.runtime.daemon.readiness import lacking_words
    from tidaltrack.runtime.settings import read_settings

    settings = read_settings(settings_file)
    given = {"room": room, "address": address, "keys": keys, "recordings": recordings}
    changes = ({"keys": None} if no_keys else {}) | {name: str(value) for name, value in given.items() if value}
    from_file = settings.daemon.beside(settings_file) if settings_file else settings.daemon
    settings = msgspec.structs.replace(settings, daemon=msgspec.structs.replace(from_file, **changes))
    logging.basicConfig(format="%(message)s")
    logging.getLogger("tidaltrack").setLevel(logging.INFO)

    def announce(loaded: Bundle | None) -> None:
        if loaded:
            print_setup(loaded, settings)
        else:
            print("No bundle is loaded, so the beam is held. Load one with `tidaltrack load BUNDLE`.", flush=True)
        if words := lacking_words(settings):
            print(f"Warning: {words}", flush=True)

    process.serve(bundle, settings, announce)


def load(
    bundle: Annotated[
        Path, typer.Argument(metavar="BUNDLE", help=f"{BUNDLE_HELP} The daemon must be able to read it.")
    ],
    address: AddressOption = None,
    keys: KeysOption = None,
) -> None:
    """Begin a session on a running daemon with a patient's bundle. Any session in progress ends first."""
    _print_status(Daemon(address, keys).load(bundle))


def end(address: AddressOption = None, keys: KeysOption = None) -> None:
    """End the daemon's session. It forgets the patient and what it learned, and holds the beam."""
    _print_status(Daemon(address, keys).end())


def status(
    address: AddressOption = None,
    keys: KeysOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the daemon's status message.")] = False,
) -> None:
    """Show whom a running daemon is serving, and what it has taken and refused."""
    answer = Daemon(address, keys).status()
    if as_json:
        print(msgspec.json.encode(answer).decode())
        return
    _print_status(answer)
    print(", ".join(f"{name.replace('_', ' ')} {n}" for name, n in msgspec.structs.asdict(answer.counters).items()))
    if answer.latency_ms is not None:
        print(f"{answer.exposures_per_s:.1f} exposures a second, answered after {answer.latency_ms:.1f} ms.")


def keys(folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write.")]) -> None:
    """Make the CURVE keys that a daemon needs to listen beyond this machine."""
    from tidaltrack.protocol.keys import write_keys

    write_keys(folder)
    print("Wrote three sets of keys. Each holds a secret: copy it only to the machine that uses it.")
    print(f"  {folder}/daemon   for serve")
    print(f"  {folder}/client   for the imaging system, load, end, status and replay")
    print(f"  {folder}/monitor  can only read")


def print_setup(bundle: Bundle, settings: "Settings") -> None:
    from tidaltrack.runtime.settings import lead_words

    manifest, lead = bundle.manifest, lead_words(settings.lead_ms, *settings.delays_ms)
    print(f"{_identity_words(manifest.tracking.identity)}: bundle {bundle.id}, ", end="")
    cards = "".join(f", view {view} on {engine.gpu}" for view, engine in manifest.engines.items())
    print(f"{manifest.precision} on the {manifest.backend} backend{cards}.")
    print(_gate_words(manifest.tracking.planned_mm, settings.for_patient(manifest.tracking).window, lead), flush=True)
    _warn_of_verdicts(manifest.tracking.views)
    if reason := manifest.tracking.why_it_cannot_gate:
        print(f"Warning: this bundle never permits a beam: {reason}.", flush=True)


def _warn_of_verdicts(views: dict[str, TrainedView]) -> None:
    for name, view in views.items():
        if view.verdict.misleading:
            print(f"Warning: view {name} gave wrong positions in training, so the beam stays held.", flush=True)
        elif not view.verdict.trackable:
            print(f"Warning: training judged view {name} not trackable.", flush=True)
        for sentence in view.poor_sectors:
            print(f"View {name}. {sentence}", flush=True)


def _print_status(status: Status) -> None:
    from tidaltrack.runtime.settings import lead_words

    if loaded := status.loaded:
        print(f"{_identity_words(loaded.identity)}: bundle {loaded.bundle}.")
        lead = lead_words(loaded.lead_ms, loaded.beam_on_ms, loaded.beam_off_ms)
        print(_gate_words(loaded.planned_mm, loaded.window, lead))
        print(f"Session {loaded.session}. Recording: {status.recording}.")
        if loaded.replay:
            print("This is a replay's session, so the beam is held. A live frame ends it.")
        _warn_of_verdicts(loaded.views)
    else:
        print("No bundle is loaded, so the beam is held.")
    if status.problem:
        print(status.problem)


def _identity_words(identity: Identity) -> str:
    plan = f", plan {identity.plan}" if identity.plan else ""
    plan += f" ({identity.plan_uid})" if identity.plan_uid else ""
    plan += ", isocentre {:z.1f}, {:z.1f}, {:z.1f} mm".format(*identity.isocentre_mm) if identity.isocentre_mm else ""
    plan += "" if identity.couch_deg is None else f", couch at {identity.couch_deg:g}°"
    return f"Patient {identity.patient_id}, target {identity.target}{plan}"


def _gate_words(planned_mm: tuple[float, ...], window: Window, lead: str) -> str:
    x, y, z = planned_mm
    planned = f"The planned position is x {x:z.1f}, y {y:z.1f}, z {z:z.1f} mm."
    return f"{planned} The window is {window.words_with_source}. The lead is {lead}."

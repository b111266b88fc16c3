"""The `tidaltrack` command. Each module here holds options and printing, and imports its extra only when run."""

import signal
import sys
from copy import copy
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperGroup, TyperOption

from tidaltrack.protocol.errors import InputError
from tidaltrack.workbench.cli import (
    assess,
    bridges,
    export,
    inspect,
    monitor,
    motion,
    qa,
    report,
    room,
    serve,
    simulate,
    study,
    track,
    train,
    watch,
)

# The extra that installs each optional library.
EXTRAS = {
    **dict.fromkeys(["torch", "numba", "scipy", "shapely", "SimpleITK", "matplotlib", "onnxscript"], "train"),
    **dict.fromkeys(["onnx", "sympy"], "export"),
    **dict.fromkeys(["tensorrt", "pycuda"], "gpu"),
    "pynetdicom": "receive",
    "anycrc": "igtl",
}


class _Commands(TyperGroup):
    """Of an option that is given twice, typer would keep the last value without a word."""

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, words = super().resolve_command(ctx, args)
        assert command is not None
        singles = [copy(each) for each in command.params if isinstance(each, TyperOption) and not each.multiple]
        parser = command.make_parser(own := command.context_class(command, ctx, name))
        for option in singles:
            option.multiple = True
            option.add_to_parser(parser, own)
        given = parser.parse_args(list(words))[0]
        for option in singles:
            if len(values := dict.fromkeys(given.get(str(option.name), ()))) > 1:
                listed = " and as ".join(f'"{value}"' for value in values)
                raise InputError(f"{option.opts[0]} takes one value, but is given as {listed}. Give it once.")
        return name, command, words


app = typer.Typer(cls=_Commands, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(simulate.demo)
app.command()(room.nominal_room)
app.command()(room.calibrate)
app.command()(bridges.receive)
app.command()(inspect.inspect)
app.command()(train.train)
app.command()(train.drr)
app.command()(motion.train_motion)
app.command()(assess.assess)
app.command()(export.export)
app.command()(export.selftest)
app.command()(track.track)
app.command()(serve.serve)
app.command()(track.replay)
app.command()(watch.watch)
app.command()(report.report)
app.command()(study.study)
app.command()(study.example_study)
app.command()(monitor.monitor)
app.command()(bridges.igtl)
app.command()(simulate.simulate)
app.command()(qa.qa)
app.command()(qa.daily_check)
app.command()(serve.load)
app.command()(serve.end)
app.command()(serve.status)
app.command()(serve.keys)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("tidaltrack"))
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Track a lung tumour in X-ray images, forecast it, and gate the beam. Research software only."""


def main() -> None:
    # Unwind on `kill` as on Ctrl-C, which removes half-written output and stops any private daemon.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app()
    except InputError as error:
        sys.exit(f"tidaltrack: {error}")
    except OSError as error:
        sys.exit(f"tidaltrack: {error.filename}: {error.strerror}." if error.filename else f"tidaltrack: {error}")
    except ModuleNotFoundError as error:
        extra = EXTRAS.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        sys.exit(f'tidaltrack: this command needs the "{extra}" extra. In a checkout: pip install ".[{extra}]"')

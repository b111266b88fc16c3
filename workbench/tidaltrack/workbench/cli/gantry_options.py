"""The options with which a command learns where an imager on the gantry was."""

from typing import Annotated

import typer

from tidaltrack.workbench.files.arm import Angles, Offsets

AnglesOption = Annotated[
    Angles | None, typer.Option(help="Which angle the files hold. A gantry_deg column is iec unless you say otherwise.")
]
OffsetsOption = Annotated[Offsets | None, typer.Option(help="Reverse or ignore the panel offsets in the files.")]
GeometryOption = Annotated[
    list[str] | None, typer.Option(metavar="[VIEW=]FILE", help="RTK's geometry XML: each frame's angle and offset.")
]

"""Messages as a daemon would publish them, for a view whose geometry is easy to work by hand."""

import time

import numpy as np
from msgspec.structs import replace

from tests.spot import IDENTITY, ROOM
from tidaltrack.protocol import messages as m
from tidaltrack.protocol.connection import Preview
from tidaltrack.protocol.decision import Decision
from tidaltrack.protocol.manifest import SearchArea, TrainedView
from tidaltrack.protocol.verdict import Verdict

# A cell is 0.8 mm at the isocentre, which is at pixel (111.5, 95.5) and so at cell (45.5, 32.5).
VIEW = TrainedView(ROOM["a"], SearchArea(20, 30, 2, (60, 80)), Verdict(True, 1.0, 0.1, 0.2, 0.0))
TURNING = replace(
    VIEW,
    geometry=replace(VIEW.geometry, on_gantry=True),
    area_centre_mm=(0, 0, 0),
    sectors=(VIEW.verdict, Verdict(False, 0.7, 0.5, 1.5, 0.0), Verdict(False, 0.1, 3.0, 9.0, 0.0), None),
)


def published(session="first", identity=IDENTITY, time_ns=None, **fields):
    decision = Decision(time_ns=time.time_ns() if time_ns is None else time_ns, **fields)
    return m.Published(
        sequence=1,
        session=session,
        identity=identity,
        bundle="b0",
        sent_ns=decision.time_ns,
        expires_ns=decision.expires_ns,
        recording=m.Recording.ON,
        decision=decision,
    )


def status(session="first", problem="", view=VIEW, planned_mm=(0, 0, 0), frames=0, following=False, **setup):
    loaded = m.Loaded(
        session=session,
        identity=IDENTITY,
        bundle="b0",
        planned_mm=planned_mm,
        window_mm=3.0,
        lead_ms=400,
        views={"a": view},
        **setup,
    )
    return m.Status(
        sent_ns=0,
        loaded=loaded,
        recording=m.Recording.ON,
        counters=m.Counters(frames=frames),
        exposures_per_s=15,
        latency_ms=12,
        problem=problem,
        following=following,
    )


def preview(time_ns, session="first", left_px=20, **pose):
    place = {"rows": 120, "columns": 160, "left_px": left_px, "top_px": 30}
    header = m.PreviewHeader(view="a", time_ns=time_ns, session=session, **place, **pose)
    return Preview(header, np.full((120, 160), 1000, "u2"))

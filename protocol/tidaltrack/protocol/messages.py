"""The messages between the daemon and its clients, and their bytes. docs/protocol.md is the reference."""

import re
from enum import StrEnum, auto
from typing import Annotated, Any, Generic, Literal, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from tidaltrack.protocol.decision import Decision, Hold, against_following
from tidaltrack.protocol.dose import Basis, Dose
from tidaltrack.protocol.geometry import Point, Pose
from tidaltrack.protocol.holds import DRY_RUN
from tidaltrack.protocol.manifest import Breath, Identity, TrainedView
from tidaltrack.protocol.window import Window

VERSION = 1
MAX_HEADER_BYTES = 64 * 1024
MAX_SIDE_PX = 4096
MAX_MESSAGE_BYTES = MAX_HEADER_BYTES + 2 * MAX_SIDE_PX**2
MAX_CHANNELS = 64
MAX_AHEAD_NS = 20_000_000  # clocks on two machines may differ by this much
MAX_AGE_NS = 500_000_000  # of a message as it arrives

Time = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
Name = Annotated[str, msgspec.Meta(min_length=1, max_length=128)]
Side = Annotated[int, msgspec.Meta(ge=1, le=MAX_SIDE_PX)]
OnPanel = Annotated[float, msgspec.Meta(ge=-MAX_SIDE_PX, le=2 * MAX_SIDE_PX)]
Pixels = NDArray[np.uint16]


class Message(msgspec.Struct, frozen=True, kw_only=True, tag_field="type"):
    version: int = VERSION


class ImageHeader(Message, frozen=True, kw_only=True):
    """A message that pixels follow."""

    view: Name
    time_ns: Time  # the middle of the exposure
    rows: Side
    columns: Side
    gantry_deg: float | None = None
    isocentre_px: tuple[OnPanel, OnPanel] | None = None

    @property
    def pose(self) -> Pose:
        return Pose(self.gantry_deg, self.isocentre_px)


# To the daemon's `input` socket.


class FrameHeader(ImageHeader, frozen=True, kw_only=True, tag="frame"):
    couch_deg: float | None = None
    replay: bool = False  # on every input: it is from files, and only a replay's session takes it
    dose_mgy: float | None = None
    dose_estimated: bool = False  # from the tube's settings, so that the room file's figure is preferred

    @property
    def dose(self) -> Dose:
        return Dose.of(self.dose_mgy, Basis.ESTIMATED if self.dose_estimated else Basis.STATED)


class Markers(Message, frozen=True, kw_only=True, tag="markers"):
    time_ns: Time
    values: Annotated[dict[Name, float | None], msgspec.Meta(min_length=1, max_length=MAX_CHANNELS)]  # None is NaN
    replay: bool = False


class Couch(Message, frozen=True, kw_only=True, tag="couch_moved"):
    time_ns: Time
    moving: bool | None = None  # True as a move begins and False as it ends; None does not say which
    couch_deg: float | None = None
    replay: bool = False


class Beam(Message, frozen=True, kw_only=True, tag="beam"):
    """What the treatment beam really did. It is recorded, and checked against the delays in the settings."""

    time_ns: Time
    on: bool
    following: bool = False  # whether it came on for `may_follow`, and not for `gate`
    replay: bool = False


# From its `decisions` and `monitor` sockets.


class Recording(StrEnum):
    OFF = auto()
    ON = auto()
    FAILED = auto()


class Published(Message, frozen=True, kw_only=True, tag="decision"):
    """A decision, with whose it is and how long it is good for."""

    sequence: int  # from 1, since the daemon started
    session: str | None  # this and the next two are None without a bundle
    identity: Identity | None
    bundle: str | None
    sent_ns: int
    expires_ns: int
    recording: Recording
    decision: Decision  # what a beam may act on: in a dry run, such as a replay, always a hold

    def __post_init__(self) -> None:
        # Whoever adds a reason after the tracker has decided need not remember this flag.
        if self.decision.may_follow and against_following(self.decision.reasons):
            msgspec.structs.force_setattr(self, "decision", msgspec.structs.replace(self.decision, may_follow=False))

    @property
    def replay(self) -> bool:
        return Hold.REPLAY in self.decision.reasons

    @property
    def tracked(self) -> Decision:
        """The decision as the tracker made it: in a dry run, what the gate would have said. Never for a beam."""
        reasons = tuple(reason for reason in self.decision.reasons if reason not in DRY_RUN)
        if reasons == self.decision.reasons:
            return self.decision
        return msgspec.structs.replace(
            self.decision, gate=not reasons, reasons=reasons, may_follow=bool(self.decision.curve)
        )


class Loaded(msgspec.Struct, frozen=True, kw_only=True):
    """The session in progress."""

    session: str
    identity: Identity
    bundle: str
    planned_mm: Point
    window_mm: float | Point  # a sphere's radius, or a box's half-widths
    window_offset_mm: Point = (0.0, 0.0, 0.0)
    window_source: str = "settings"
    lead_ms: float
    beam_on_ms: float | None = None  # this and the next are None only from a daemon that has the lead for both
    beam_off_ms: float | None = None
    views: dict[str, TrainedView]
    exhale_direction: Point = (0.0, 1.0, -0.3)  # y is positive head first, and z is negative supine
    planned_breath: Breath = "exhalation"
    replay: bool = False
    image_life_s: float = 0.3  # the longest for which a view's image counts

    @property
    def window(self) -> Window:
        return Window.of(self.window_mm, self.window_offset_mm, self.window_source)

    @property
    def delays_s(self) -> tuple[float, float]:
        return (self.beam_on_ms or self.lead_ms) / 1000, (self.beam_off_ms or self.lead_ms) / 1000

    def complaint(self, view: str, shape: tuple[int, ...]) -> str:
        """Why this session cannot use such a frame, or nothing."""
        if view not in self.views:
            return f'The loaded bundle has no view "{view}". It has: {", ".join(self.views)}.'
        if shape != (wanted := self.views[view].geometry.shape):
            return (
                f"A frame of view {view} has {shape[0]} rows and {shape[1]} columns, but the loaded bundle was trained "
                f"for {wanted[0]} and {wanted[1]}. Send whole frames, or correct room.toml and run "
                "`tidaltrack export --room`."
            )
        return ""


class Counters(msgspec.Struct, kw_only=True):
    """Since the session began or ended."""

    frames: int = 0  # given to the tracker
    markers: int = 0
    dropped_frames: int = 0  # a newer one won
    mistimed: int = 0  # from the future, or far too old
    malformed: int = 0  # also unknown types and versions
    oversized: int = 0
    unexpected: int = 0  # a view or a frame size that the bundle lacks, or input for no session or another kind
    disconnections: int = 0  # of senders, which is all that a message past the transport's limit leaves


class Status(Message, frozen=True, kw_only=True, tag="status"):
    sent_ns: int
    loaded: Loaded | None
    recording: Recording
    counters: Counters
    exposures_per_s: float  # this and the latency are over the last two seconds
    latency_ms: float | None  # the median from an exposure to the sending of its decision
    problem: str  # the latest trouble in words, or empty
    following: bool = False  # whether the machine last said, in this session, that its beam follows the tumour


class PreviewHeader(ImageHeader, frozen=True, kw_only=True, tag="preview"):
    """The search area of a frame that the tracker has just read, as it came."""

    session: str
    left_px: int
    top_px: int


# To and from its `control` socket.


class Load(Message, frozen=True, kw_only=True, tag="load"):
    bundle: str  # an absolute path on the daemon's machine


class Command(Message, frozen=True, kw_only=True, tag="command"):
    action: Literal["status", "restart", "replay", "end"]


class Refusal(Message, frozen=True, kw_only=True, tag="refusal"):
    reason: str


class WireError(ValueError):
    """Bytes that are not a message of this protocol."""


class _Versioned(msgspec.Struct):
    version: int


_NEWLINE = re.compile(b"\n")  # unlike bytes.find, it searches a frame without copying it
_encoder = msgspec.json.Encoder()
_versions = msgspec.json.Decoder(_Versioned)
M = TypeVar("M", bound=Message)


def encode(message: Message, pixels: Pixels | None = None) -> bytes:
    """One line of JSON, then the pixels of an image."""
    line = _encoder.encode(message)
    return line if pixels is None else b"".join([line, b"\n", np.ascontiguousarray(pixels, "<u2").data])


class Decoder(Generic[M]):
    """Reads the kinds of message that one socket carries."""

    def __init__(self, kinds: Any) -> None:
        self._json = msgspec.json.Decoder(kinds)

    def decode(self, data: bytes | memoryview) -> tuple[M, Pixels | None]:
        """The message, and an image's pixels as a view of `data`."""
        newline = _NEWLINE.search(data, 0, MAX_HEADER_BYTES)
        line = memoryview(data)[: newline.start() if newline else MAX_HEADER_BYTES]
        try:
            if (version := _versions.decode(line).version) != VERSION:
                raise WireError(f"it is of protocol version {version}, and this is version {VERSION}")
            message: M = self._json.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise WireError(str(error)[:200]) from error
        body = memoryview(data)[newline.end() if newline else len(line) :]
        expected = 2 * message.rows * message.columns if isinstance(message, ImageHeader) else 0
        if len(body) != expected:
            raise WireError(f"{len(body)} bytes follow its first line, where {expected} should")
        if isinstance(message, ImageHeader):
            return message, np.frombuffer(body, "<u2").reshape(message.rows, message.columns)
        return message, None

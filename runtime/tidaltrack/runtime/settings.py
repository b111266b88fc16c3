"""The one optional settings file that `track` and `serve` share. docs/gating.md explains each key."""

import difflib
import math
import re
import textwrap
from numbers import Real
from pathlib import Path
from typing import Annotated, Self

import msgspec
from msgspec import Meta

from tidaltrack.protocol.errors import ConflictError, InputError
from tidaltrack.protocol.manifest import Tracking
from tidaltrack.protocol.toml_file import read_toml
from tidaltrack.protocol.window import MAX_OVERSHOOT_MM
from tidaltrack.protocol.window import Window as Window
from tidaltrack.runtime.daemon.settings import DaemonSettings

EXPORT_ONLY = {"offset_mm", "source"}  # of a window's keys


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A table of the file. A misspelt key is refused, or its default would apply unnoticed."""


class Margin(Section, frozen=True):
    """How far inside the window the forecast must be."""

    share_of_bound: Annotated[float, Meta(ge=0.1, le=2)] = 0.25
    max_overshoot_mm: Annotated[float, Meta(ge=0, le=5)] = MAX_OVERSHOOT_MM
    hysteresis_mm: Annotated[float, Meta(ge=0, le=2)] = 0.2

    def for_bound_mm(self, bound95_mm: float) -> float:
        """A share of the bound, or more if the bound would otherwise reach too far beyond the window."""
        return max(self.share_of_bound * bound95_mm, bound95_mm - self.max_overshoot_mm)


class Limits(Section, frozen=True):
    """When evidence stops counting."""

    image_age_s: Annotated[float, Meta(ge=0.05, le=1)] = 0.3
    marker_age_s: Annotated[float, Meta(ge=0.05, le=1)] = 0.3
    one_view_s: Annotated[float, Meta(ge=0, le=120)] = 15.0
    standing_s: Annotated[float, Meta(ge=5, le=600)] = 60.0
    between_images_s: Annotated[float, Meta(ge=0, le=2.5)] = 2.0
    recovery_s: Annotated[float, Meta(ge=0.1, le=30)] = 0.5
    ray_gap_mm: Annotated[float, Meta(ge=0.5, le=10)] = 2.5
    speed_mm_per_s: Annotated[float, Meta(ge=20, le=300)] = 80.0
    couch_deg: Annotated[float, Meta(ge=0.1, le=5)] = 1.0


class Settings(Section, frozen=True):
    lead_ms: Annotated[float, Meta(ge=100, le=1000)] = 400.0
    beam_on_ms: Annotated[float, Meta(ge=20, le=2000)] | None = None  # from an exposure, like the next
    beam_off_ms: Annotated[float, Meta(ge=20, le=1000)] | None = None
    latency_ms: Annotated[float, Meta(ge=0, le=500)] = 20.0  # the part of each in which a frame reaches the tracker
    image_interval_s: Annotated[float, Meta(ge=0.2, le=2)] | None = None  # declares imaging that is sparse on purpose
    window: Window = Window()
    margin: Margin = Margin()
    limits: Limits = Limits()
    gpus: dict[str, Annotated[int, Meta(ge=0, le=255)]] = {}  # by view
    daemon: DaemonSettings = DaemonSettings()

    def __post_init__(self) -> None:
        for name in ("lead_ms", "beam_on_ms", "beam_off_ms"):
            pair = self.latency_ms, getattr(self, name) or math.inf
            if all(isinstance(ms, Real) for ms in pair) and pair[0] > pair[1]:
                raise ConflictError(f"latency_ms is a part of {name}, so it cannot be longer")

    def for_patient(self, tracking: Tracking) -> Self:
        """With the bundle's own window, if it has one. That never reaches outside one that these settings give."""
        if (own := tracking.window) is None:
            return self
        if self.window.source != "default" and not self.window.contains(own):
            raise InputError(
                f"The bundle's window, {own.words}, reaches outside the settings' window, {self.window.words}. "
                "Remove [window] from the settings, or export the bundle with a window that fits inside it."
            )
        return msgspec.structs.replace(self, window=own)

    @property
    def delays_ms(self) -> tuple[float, float]:
        """How long after an exposure the beam comes on, and goes off."""
        return self.beam_on_ms or self.lead_ms, self.beam_off_ms or self.lead_ms

    @property
    def delays_s(self) -> tuple[float, float]:
        on_ms, off_ms = self.delays_ms
        return on_ms / 1000, off_ms / 1000


def lead_words(lead_ms: float, on_ms: float | None, off_ms: float | None) -> str:
    """With the beam's delays, unless both are the lead."""
    if (on_ms := on_ms or lead_ms) == (off_ms := off_ms or lead_ms) == lead_ms:
        return f"{lead_ms:g} ms"
    return f"{lead_ms:g} ms, with beam on after {on_ms:g} ms and off after {off_ms:g} ms"


def read_settings(path: Path | None) -> Settings:
    """Without a file, the defaults."""
    if path is None:
        return Settings()
    try:
        tables = read_toml(path, "Write each setting like `radius_mm = 2.5`.")
        settings = msgspec.convert(tables, Settings)
        if keys := EXPORT_ONLY.intersection(tables.get("window", ())):
            raise InputError(f"window.{min(keys)} belongs to one patient. Give their window to `tidaltrack export`.")
        return settings
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except msgspec.ValidationError as error:
        complaint = textwrap.shorten(str(error).replace("$.", ""), 200)
        raise InputError(f"{path}: {complaint}. {_cure(complaint)}") from error


def _cure(complaint: str) -> str:
    """For an unknown key, the nearest real one and the table that it belongs in."""
    places = {}
    for field in msgspec.structs.fields(Settings):
        places[field.name] = "at the top level"
        places |= dict.fromkeys(getattr(field.type, "__struct_fields__", ()), f"under [{field.name}]")
    unknown = re.search(r"unknown field `(.*?)`", complaint)
    if unknown and (near := difflib.get_close_matches(unknown[1].lower(), places, 1)):
        return f"Did you mean `{near[0]}` {places[near[0]]}?"
    return "docs/gating.md lists the keys and their ranges."

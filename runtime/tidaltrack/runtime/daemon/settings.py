"""The [daemon] table of the settings file."""

from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec

from tidaltrack.protocol.errors import InputError

Text = Annotated[str, msgspec.Meta(min_length=1, max_length=4096, pattern=r"^[^\x00]+$")]


class DaemonSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    room: Text | None = None  # this machine's room.toml, without which no beam is permitted
    address: Text | None = None  # ipc://FOLDER or tcp://HOST:PORT; None is a private folder of this user's
    keys: Text | None = None  # the `daemon` folder that `tidaltrack keys` wrote
    record: Literal["search-areas", "whole-frames", "nothing"] = "search-areas"
    recordings: Text | None = None  # None is tidaltrack/recordings in this user's state folder
    idle_minutes: Annotated[float, msgspec.Meta(gt=0, le=24 * 60)] = 120  # without a frame, the session ends

    def beside(self, file: Path) -> Self:
        """With its paths counted from the settings file's folder, wherever the daemon was started."""
        paths = {"room": self.room, "keys": self.keys, "recordings": self.recordings}
        try:
            found = {key: str(file.parent / Path(path).expanduser()) for key, path in paths.items() if path}
        except RuntimeError:
            raise InputError(f'{file}: a path begins with "~" and no known user. Write it in full.') from None
        return msgspec.structs.replace(self, **found)

"""The [daemon] table of the settings file."""

from pathlib import Path
from typing import Annotated, Literal, Self

import msgspec

Text = Annotated[str, msgspec.Meta(min_length=1)]


class DaemonSettings(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    address: Text | None = None  # ipc://FOLDER or tcp://HOST:PORT; None is a private folder of this user's
    keys: Text | None = None  # the `daemon` folder that `tidaltrack keys` wrote
    record: Literal["search-areas", "whole-frames", "nothing"] = "search-areas"
    recordings: Text | None = None  # None is tidaltrack/recordings in this user's state folder
    idle_minutes: Annotated[float, msgspec.Meta(gt=0, le=24 * 60)] = 120  # without a frame, the session ends

    def beside(self, file: Path) -> Self:
        """With its folders counted from the settings file's own, wherever the daemon was started."""
        folders = {"keys": self.keys, "recordings": self.recordings}
        found = {key: str(file.parent / Path(folder).expanduser()) for key, folder in folders.items() if folder}
        return msgspec.structs.replace(self, **found)

"""track.csv: one row for each exposure."""

from tidaltrack.workbench.files.track.columns import NO_DECISION, Setup
from tidaltrack.workbench.files.track.reader import Track, read_track, track_from_table
from tidaltrack.workbench.files.track.writer import TrackWriter, write_track

__all__ = ["NO_DECISION", "Setup", "Track", "TrackWriter", "read_track", "track_from_table", "write_track"]

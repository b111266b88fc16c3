"""A session on disk, as MCAP. docs/protocol.md describes the file."""

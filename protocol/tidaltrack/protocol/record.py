"""The base of what is stored."""

import msgspec


class Record(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Stored data, checked as it is read."""

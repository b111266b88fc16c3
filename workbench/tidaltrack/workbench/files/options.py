"""Options that take FILE or NAME=FILE."""

from pathlib import Path


def named_path(option: str | Path) -> tuple[str, Path]:
    """The name, which may be empty, and the path. The shell does not expand a `~` after the sign, so this does."""
    name, sign, rest = str(option).partition("=")
    if not sign or "/" in name or Path(option).exists():
        return "", Path(option)
    return name.strip(), Path(rest.strip()).expanduser()

"""What Linux knows about a file: when it was made, whether it is all there, and on which kind of disk."""

import ctypes
import os
import re
import struct
from pathlib import Path

from tidaltrack.protocol.errors import InputError

UNWRITTEN_BYTES = 4096
_REMOTE = re.compile(r"nfs\d?|cifs|smb\w*|9p|virtiofs|vboxsf|ceph|lustre|afs|fuse(\..*)?")
_AT_FDCWD, _STATX_BTIME = -100, 0x800
_libc = ctypes.CDLL(None, use_errno=True)


def born_ns(path: Path) -> int:
    """When the file was created. No program can set this, and a rename or a rewrite keeps it. Python has no statx."""
    found = ctypes.create_string_buffer(256)
    if _libc.statx(_AT_FDCWD, os.fsencode(path), 0, _STATX_BTIME, found):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    known, seconds, nanoseconds = struct.unpack_from("=I76xqI", found)
    if not known & _STATX_BTIME:
        raise InputError("The folder's disk does not keep when a file was created. Use one with ext4, XFS or Btrfs.")
    return int(seconds * 10**9 + nanoseconds)


def has_unwritten_part(path: Path) -> bool:
    """A writer that reserves a file's space first leaves a hole, or zeros at its end."""
    with path.open("rb", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - UNWRITTEN_BYTES))
        return not any(file.read(UNWRITTEN_BYTES)) or file.seek(0, os.SEEK_HOLE) < size


def check_local(folder: Path, mounts: Path = Path("/proc/self/mountinfo")) -> None:
    """Another machine's writes raise no events here, and its files are timed by its own clock."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that the grabber writes to.")
    device = folder.stat().st_dev
    for fields in map(str.split, mounts.read_text(errors="replace").splitlines()):
        kind = fields[fields.index("-") + 1]
        if fields[2] == f"{os.major(device)}:{os.minor(device)}" and _REMOTE.fullmatch(kind):
            raise InputError(
                f"The folder is on a network share ({kind}), where a file cannot be seen to be finished. "
                "Keep it on this machine's disk, and share it with the grabber from here."
            )
    born_ns(folder)

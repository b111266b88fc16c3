"""Run a recording daemon for a long time at 15 exposures a second, and see whether its memory or latency creeps."""

import os
import re
import sys
from pathlib import Path

import numpy as np

from bench.endless import Endless, Player, session_options
from tidaltrack.protocol.connection import Feed, Sender
from tidaltrack.workbench.live import running_daemon

PER_S = 15
STRETCHES = 10
MAX_MB = 300
MAX_GROWTH = 1.03  # of allocated memory, from the first half's peak to the second's
MAX_CREEP = 1.2  # of the median latency, from the second stretch to the last


def memory_mb(pid: int, field: str) -> float:
    found = re.search(rf"{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    assert found
    return int(found[1]) * 1024 / 1e6


def allocated_mb(pid: int) -> float:
    """Resident memory would hide a leak, since the kernel may drop idle library pages and swap out the leaked ones."""
    return memory_mb(pid, "RssAnon") + memory_mb(pid, "VmSwap")


def cpu_s(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = session_options(__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    options = parser.parse_args()
    endless, stretch = Endless(options), round(options.minutes * 60 * PER_S / STRETCHES)
    memories, medians = [], []
    with running_daemon(options.bundle) as daemon, Sender(daemon) as sender, Feed(daemon) as feed:
        player = Player(endless, sender, feed)
        print("minute  allocated MB  median ms  99th percentile ms  CPU ms an exposure")
        used_s = [cpu_s(daemon.process.pid)]
        for number, _ in enumerate(player.exposures(PER_S, stretch * STRETCHES / PER_S), 1):
            if number % stretch == 0:
                median, p99 = np.percentile(player.latencies_ms[-stretch:], [50, 99])
                memories.append(allocated_mb(daemon.process.pid))
                medians.append(median)
                used_s.append(cpu_s(daemon.process.pid))
                print(f"{number / PER_S / 60:6.1f}  {memories[-1]:12.1f}  {median:9.2f}  {p99:18.2f}", end="")
                print(f"  {1000 * (used_s[-1] - used_s[-2]) / stretch:18.2f}", flush=True)
        peak_mb, recording = memory_mb(daemon.process.pid, "VmHWM"), daemon.status().recording
        recorded_mb = sum(path.stat().st_size for path in daemon.recordings.iterdir()) / 1e6

    growth, creep = max(memories[STRETCHES // 2 :]) / max(memories[: STRETCHES // 2]), medians[-1] / medians[1]
    print(f"{len(player.latencies_ms)} of {player.sent} answered. Recording {recording}, {recorded_mb:.0f} MB.")
    print(f"Peak memory {peak_mb:.0f} MB (target {MAX_MB}). Allocated memory ×{growth:.3f} (target {MAX_GROWTH}).")
    print(f"Median latency ×{creep:.2f} (target {MAX_CREEP}).")
    met = peak_mb < MAX_MB and growth <= MAX_GROWTH and creep <= MAX_CREEP and recording == "on"
    sys.exit(0 if met else "A target was missed.")


if __name__ == "__main__":
    main()

"""Play a recording to the monitor's page in Chromium, with no GPU. Measure its processor time and its banner's lapses.

The lapses depend on how busy this machine is.
"""

import argparse
import os
import shutil
import threading
import time
from pathlib import Path

from msgspec.structs import replace
from playwright.sync_api import sync_playwright

from tidaltrack.protocol import messages as m
from tidaltrack.protocol.connection import Preview
from tidaltrack.runtime.daemon.loop import STATUS_S
from tidaltrack.runtime.daemon.publisher import PREVIEW_EVERY_S
from tidaltrack.runtime.inputs.events import Frame
from tidaltrack.runtime.recording.reader import read_recording
from tidaltrack.workbench.monitor.server import serving
from tidaltrack.workbench.monitor.watch import Watch

WARM_UP_S = 10
NOTE_STATES = """() => {
    window.states = [];
    const note = () => states.at(-1) === gate.dataset.state || states.push(gate.dataset.state);
    new MutationObserver(note).observe(gate, { attributes: true });
}"""


def play(path: Path, watch: Watch, stop: threading.Event) -> None:
    """Its decisions and search areas, moved to the present, as the daemon's monitor socket gave them."""
    recording = read_recording(path)
    loaded, shift_ns, due_s = replace(recording.opening.loaded(), replay=False), None, {}
    for item in recording.items(["frame", "decision"]):
        if isinstance(item, Frame):
            shift_ns = shift_ns or time.time_ns() - item.time_ns
            if time.monotonic() >= due_s.get(item.view, 0):
                due_s[item.view], area = time.monotonic() + PREVIEW_EVERY_S, loaded.views[item.view].area_at(item.pose)
                place = dict(zip(("rows", "columns"), item.pixels.shape, strict=True))
                place |= {"left_px": area.left_px, "top_px": area.top_px, "gantry_deg": item.pose.gantry_deg}
                header = m.PreviewHeader(
                    view=item.view, time_ns=item.time_ns + shift_ns, session=loaded.session, **place
                )
                watch.add(Preview(header, item.pixels))
        elif shift_ns:
            if stop.wait((item.sent_ns + shift_ns - time.time_ns()) / 1e9):
                return
            then = item.tracked
            exposure_ns = then.exposure_ns and then.exposure_ns + shift_ns
            decision = replace(then, time_ns=then.time_ns + shift_ns, exposure_ns=exposure_ns)
            watch.add(replace(item, sent_ns=time.time_ns(), expires_ns=decision.expires_ns, decision=decision))
            if time.monotonic() >= due_s.get(None, 0):
                due_s[None] = time.monotonic() + STATUS_S
                figures = {"counters": m.Counters(), "exposures_per_s": 15, "latency_ms": 10, "problem": ""}
                watch.add(m.Status(sent_ns=0, loaded=loaded, recording=item.recording, **figures))


def browser_s(browser) -> float:
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    fields = [Path(f"/proc/{each['id']}/stat").read_text().rpartition(")")[2].split() for each in processes]
    return sum(int(each[11]) + int(each[12]) for each in fields) / os.sysconf("SC_CLK_TCK")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", type=Path, help="An .mcap file of search areas, such as the demo's.")
    parser.add_argument("--seconds", type=float, default=15, help=f"That are measured, after {WARM_UP_S} s.")
    parser.add_argument("--picture", type=Path, help="Save the page at the end as a PNG.")
    options, watch, stop = parser.parse_args(), Watch("a recording"), threading.Event()
    with sync_playwright() as playwright, serving(watch, 0) as url:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        page = browser.new_page(viewport={"width": 1280, "height": 720})
        page.goto(url)
        threading.Thread(target=play, args=[options.recording, watch, stop]).start()
        page.wait_for_timeout(1000 * WARM_UP_S)
        page.evaluate(NOTE_STATES)
        began_s = browser_s(browser), time.process_time()
        page.wait_for_timeout(1000 * options.seconds)
        page_s, own_s = browser_s(browser) - began_s[0], time.process_time() - began_s[1]
        states = page.evaluate("states")
        if options.picture:
            page.screenshot(path=options.picture)
        stop.set()
    print(f"Of one core: the browser {page_s / options.seconds:.0%}, this process {own_s / options.seconds:.0%}.")
    print(f"The banner opened {states.count('open')} times, and lapsed {states.count('late')} times.")


if __name__ == "__main__":
    main()

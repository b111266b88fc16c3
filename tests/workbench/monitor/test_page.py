"""The page in a real browser."""

import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import numpy as np
import pytest
from playwright.sync_api import expect

from bench.monitor import NOTE_STATES
from tests.live import free_ports, ready_settings, until
from tests.live import serving as serve
from tests.spot import PLANNED_MM, ROOM, spot_frame, write_spot_bundle
from tests.workbench.monitor.feed import TURNING, preview, published, status
from tidaltrack.protocol.connection import Daemon, Sender
from tidaltrack.protocol.decision import Hold, Mode, Sighting
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.keys import write_keys
from tidaltrack.protocol.manifest import Identity
from tidaltrack.workbench.live import running_daemon
from tidaltrack.workbench.monitor.server import serving
from tidaltrack.workbench.monitor.watch import Watch

expect.set_options(timeout=90_000)

# Each banner is noted as it appears, since one may last less than the time between two looks.
NOTE_BANNERS = """() => {
    const note = () => {
        const state = gate.dataset.state, layer = { open: decision, silent: silence }[state] ?? standing;
        const shown = `${state}: ${layer.innerText.replaceAll("\\n", "|")}`;
        if (!document.body.dataset.seen?.includes(shown)) document.body.dataset.seen += shown;
        const durations = decision.getAnimations().map((each) => each.effect.getTiming().duration);
        window.longestMs = Math.max(window.longestMs ?? 0, ...durations);
    };
    new MutationObserver(note).observe(gate, { attributes: true, childList: true, subtree: true });
    note();
}"""
BOXES = """() => [...document.querySelectorAll("#identity, #gate, #setup, .card, .image, #readouts, footer")]
    .map((each) => each.getBoundingClientRect()).map(({ x, y, right, bottom }) => [x, y, right, bottom])"""
# Those with a line that reaches outside the screen's width, or outside a box that hides its overflow.
CUT_TEXTS = """() => [...document.querySelectorAll("dt, dd, h1, h2, figcaption, #gate p, #setup, #couch-note")]
    .filter((each) => {
        const range = new Range();
        range.selectNodeContents(each);
        const text = range.getBoundingClientRect();
        for (let box = each; box && text.width; box = box.parentElement) {
            const { top, right, bottom } = box.getBoundingClientRect();
            const outside = Math.max(top - text.top, text.right - right, text.bottom - bottom) > 2;
            if (outside && getComputedStyle(box).overflow === "hidden") return true;
        }
        return text.right > innerWidth;
    }).map((each) => each.textContent)"""


@contextmanager
def repeating(action, every_s):
    stop = threading.Event()

    def repeat():
        while not stop.wait(every_s):
            action()

    thread = threading.Thread(target=repeat)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


@contextmanager
def running_monitor(daemon, *options):
    command = [sys.executable, "-m", "tidaltrack.workbench", "monitor", "--address", daemon.address, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().split()[1]
        finally:
            process.kill()


def breathing(*reasons, **fields):
    """Open, with a hold now and then. Without one, a page that is often late never shows the gate open again."""
    held = (Hold.OUTSIDE_WINDOW,) * (time.time() % 1 < 0.4)
    return published(gate=not (reasons or held), reasons=(*reasons, *held), **fields)


def visit(page, url):
    page.goto(url)
    page.evaluate(NOTE_BANNERS)


def await_banner(page, pattern):
    expect(page.locator("body")).to_have_attribute("data-seen", re.compile(pattern))


def assert_silent(page, words):
    expect(page.locator("#silence")).to_contain_text(words)
    assert page.locator("#decision").evaluate("e => [getComputedStyle(e).opacity, e.innerText.trim()]") == ["0", ""]


def test_a_session_on_a_real_daemon(page, tmp_path):
    rng, requests, point_mm = np.random.default_rng(0), set(), np.add(PLANNED_MM, (0.6, -0.8, 0))
    page.on("request", lambda request: requests.add(request.url))
    settings = ready_settings(tmp_path)
    with running_daemon(None, settings) as daemon, running_monitor(daemon) as (monitor, url), Sender(daemon) as sender:

        def expose():
            frames, time_ns = {name: spot_frame(view, point_mm, rng) for name, view in ROOM.items()}, time.time_ns()
            for name, frame in frames.items():
                sender.send_frame(name, frame, time_ns)

        visit(page, url)
        await_banner(page, r"held: BEAM HELD\|+No patient is loaded")
        daemon.load(write_spot_bundle(tmp_path / "bundle"))
        with repeating(expose, 0.06):
            await_banner(page, "open: GATE OPEN|late: NOT CONFIRMED")  # the second, if this machine is busy
            expect(page.locator("#identity")).to_contain_text(re.compile("SPOT-1.*GTV"))
            expect(page.locator("#setup")).to_contain_text("3 mm radius (the default). Lead: 400 ms")
            expect(page.locator("#readouts")).to_contain_text(re.compile(r"rate\d+\.\d /s.*Latency\d+ ms"))
            # Cells are 0.8 mm, the isocentre is at 39.5, and the spot is at (1.6, 1.2, -1) mm.
            for view, cell in {"a": (41.5, 38.0), "b": (40.75, 38.0)}.items():
                cross = page.locator(f"[data-view={view}] .position[d^=M]").get_attribute("d")
                assert [float(each) for each in re.findall(r"[\d.]+", cross)[:2]] == pytest.approx(cell, abs=0.4)
                expect(page.locator(f"[data-view={view}] .outline")).to_have_attribute("points", re.compile(r"\d \d"))

            # The daemon goes on while the monitor is frozen, and the page does not.
            monitor.send_signal(signal.SIGSTOP)
            frames = daemon.status(60).counters.frames
            assert_silent(page, "cannot reach")
            assert daemon.status(60).counters.frames > frames
            monitor.send_signal(signal.SIGCONT)

            sender.send_beam(True, time.time_ns(), following=True)
            sender.send_beam(False, time.time_ns())
            expect(page.locator("#readouts")).to_contain_text("following, last 30 s")

            point_mm = None
            await_banner(page, "fault: BEAM HELD[^:]*The tumour cannot be made out")
            expect(page.locator("#faults")).to_contain_text("The tumour cannot be made out (views a, b)")
            expect(page.locator("[data-view=a] .position")).to_have_attribute("d", "")
        daemon.end()
        expect(page.locator("body")).not_to_contain_text("SPOT-1")
        expect(page.locator("figure")).to_have_count(0)
        expect(page.locator("#faults")).to_contain_text("The tumour cannot be made out")
        daemon.process.kill()
        assert_silent(page, "The daemon's last decision came")
        expect(page.locator("#faults li").first).to_contain_text("No decisions came from the daemon")
    assert all(request.startswith(url) for request in requests)


class SlowWatch(Watch):
    """Its banners take `delay_s` to reach the page."""

    delay_s, late = 0, 0

    def banners(self):
        for each in super().banners():
            time.sleep(delay_s := self.delay_s)
            self.late += bool(delay_s) and each["banner"].state == "open"
            yield each


def test_an_open_gate_goes_by_itself_and_a_late_answer_never_shows_it(page):
    watch = SlowWatch("here")
    with serving(watch, 0) as url, repeating(lambda: watch.add(breathing()), 0.03):
        visit(page, url)
        await_banner(page, "open: GATE OPEN")
        assert 0 < page.evaluate("longestMs") <= 150

        watch.delay_s = 2
        expect(page.locator("#gate")).to_have_attribute("data-state", "silent")
        watch.delay_s, watch.late = 0.16, 0
        page.evaluate("delete document.body.dataset.seen")
        until(lambda: watch.late > 3)
        await_banner(page, "late: NOT CONFIRMED")
        assert "open:" not in page.locator("body").get_attribute("data-seen")


def test_the_pages_clock_never_makes_a_decision_younger(page):
    with serving(Watch("here"), 0) as url:
        page.route("**/monitor.js", lambda route: route.fulfill(content_type="text/javascript", body=""))
        page.goto(url)
        times_ms = page.evaluate(
            """async () => {
                const { pageMs, synchronise } = await import("./clock.js");
                const answered = (askedMs, monitorMs, nowMs) => {
                    performance.now = () => nowMs;
                    synchronise(monitorMs, askedMs);
                    return Math.round(pageMs(monitorMs));
                };
                const times = [answered(0, 5004, 10), answered(100, 5180, 200), answered(300, 9000, 310)];
                performance.now = () => 3000;
                return [...times, pageMs(11690)];
            }"""
        )
    # A slow answer keeps the earlier relation, a page that has slept drops it, and without answers there is none.
    assert times_ms == [0, 176, 300, -np.inf]


def test_the_banner_stays_steady_through_whole_breaths(page):
    """A lapse starts the count again, since a machine that stalls for 150 ms must show one."""
    watch, rng = Watch("here"), np.random.default_rng(0)

    def expose():
        now_ns, y_mm = time.time_ns(), -10 * np.sin(np.pi * time.time() / 2) ** 4
        seen = {"exposure_ns": now_ns, "sightings": {"a": Sighting(pixel=(100, 90 - y_mm))}, "mode": Mode.STEREO}
        held, at_mm = (Hold.OUTSIDE_WINDOW,) * bool(y_mm < -3), (0, float(y_mm), rng.normal(0, 0.1))
        watch.add(published(gate=not held, reasons=held, position_mm=at_mm, predicted_mm=at_mm, **seen))
        watch.add(preview(now_ns))
        watch.add(status())

    with serving(watch, 0) as url, repeating(expose, 0.04):
        page.goto(url)
        page.evaluate(NOTE_STATES)
        until(lambda: "held open held open held" in " ".join(page.evaluate("states")), 0.5)


def test_late_decisions_give_a_steady_banner_that_is_never_open(page):
    """The page's clock is driven by hand, so that this machine's own load has no part in it."""
    with serving(Watch("here"), 0) as url:
        page.route("**/monitor.js", lambda route: route.fulfill(content_type="text/javascript", body=""))
        page.goto(url)
        states = page.evaluate(
            """async () => {
                const { showBanner } = await import("./gate.js");
                let nowMs = 0;
                performance.now = () => nowMs;
                const show = (state, afterMs, leftMs) => {
                    showBanner({ state, title: "Title", words: "", dry_run: "" }, (nowMs += afterMs) + leftMs, 1000);
                    return gate.dataset.state + (decision.innerText.trim() ? "!" : "");
                };
                const inTime = (count) => Array.from({ length: count }, () => show("open", 100, 120));
                return [inTime(2), show("open", 300, 120), inTime(9), inTime(1), show("open", 10, -1),
                        show("held", 100, -500), show("held", 100, -1001)];
            }"""
        )
    assert states == [["open!"] * 2, "late", ["late"] * 9, ["open!"], "late", "held", "silent"]


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (1024, 768), (768, 1024), (640, 360)])
def test_everything_fits_and_nothing_moves_when_trouble_comes(page, width, height):
    watch, identity = Watch("here"), Identity("2027-000123456", "LUL_SBRT_50Gy_5F", "GTVp_LUL_4DCT_50pct_peer_reviewed")
    fields = {"identity": identity, "gate": True}
    page.set_viewport_size({"width": width, "height": height})
    watch.add(published(**fields))
    watch.add(status(window_offset_mm=(0, -1.5, 0), window_source="bundle, fitted to PTV_LUL_5000"))

    def publish():
        now_ns = time.time_ns()
        watch.add(published(exposure_ns=now_ns, **fields))
        watch.add(preview(now_ns))

    with serving(watch, 0) as url, repeating(publish, 0.05):
        page.goto(url)
        expect(page.locator("#readouts div")).to_have_count(8)
        expect(page.locator("#setup")).to_contain_text("offset by 0, -1.5, 0 mm (from the bundle, fitted to PTV_LUL")
        calm = page.evaluate(BOXES)
        seen = {"a": Sighting(fault=Hold.WRONG_ANATOMY, hint="It looks flipped from left to right. " * 4)}
        fields = {
            "identity": identity,
            "sightings": seen,
            "reasons": tuple(Hold)[4:12],
            "couch_correction_mm": (-12.3, 12.3, -12.3),
        }
        watch.add(status(problem="A message was held up. " * 12))
        expect(page.locator("#problem")).to_contain_text("held up")
        expect(page.locator("#couch.notable")).to_contain_text("12.3 mm towards the head")
        expect(page.locator("figcaption")).to_contain_text("flipped")
        assert page.evaluate(BOXES) == calm
        assert page.evaluate(CUT_TEXTS) == []
        scrolls = page.evaluate(
            "({ x: document.body.scrollWidth > innerWidth, y: document.body.scrollHeight > innerHeight })"
        )
        assert scrolls == {"x": False, "y": height < 720}
        for needed in "#couch", "#faults li >> nth=0":
            expect(page.locator(needed)).to_be_in_viewport(ratio=0.2)
        page.evaluate("scrollTo(0, 10000)")
        expect(page.locator("#identity dd").first).to_be_in_viewport(ratio=0.99)
        expect(page.locator("#gate")).to_be_in_viewport(ratio=0.99)


def test_an_old_image_loses_its_caption_and_silence_takes_the_couch_correction_away(page):
    watch, old_ns = Watch("here"), time.time_ns() - 7 * 10**9
    watch.add(published(exposure_ns=old_ns, sightings={"a": Sighting(pixel=(40, 90), confidence=1.0)}))
    watch.add(status())
    watch.add(preview(old_ns))
    with serving(watch, 0) as url:
        with repeating(lambda: watch.add(breathing(Hold.REPLAY, couch_correction_mm=(0, 0, 6))), 0.03):
            visit(page, url)
            await_banner(page, "open: REPLAY: WOULD OPEN")
            expect(page.locator("figcaption")).to_have_text("No newer image has come")
            expect(page.locator("#moves")).to_have_text("6.0 mm up")
        expect(page.locator("#moves")).to_be_empty()
        assert "GATE OPEN" not in page.locator("body").get_attribute("data-seen")


def test_a_daemon_with_keys_is_watched_with_the_monitors_key_and_not_without(page, tmp_path):
    write_keys(tmp_path / "keys")
    daemon = Daemon(f"tcp://127.0.0.1:{free_ports()}")
    options = "--address", daemon.address, "--keys", tmp_path / "keys/daemon", "--recordings", tmp_path
    with serve(write_spot_bundle(tmp_path / "bundle"), *options), running_monitor(daemon) as (_, stranger):
        with running_monitor(daemon, "--keys", tmp_path / "keys/monitor") as (_, url):
            visit(page, url)
            await_banner(page, r"held: NO BEAM: WOULD HOLD\|+The daemon has no room file.*Waiting for the first image")
            expect(page.locator("#identity")).to_contain_text("SPOT-1")
        page.goto(stranger)
        assert_silent(page, "Nothing has come from a daemon")
        expect(page.locator("body")).not_to_contain_text("SPOT-1")


def test_the_dial_shows_the_angle_among_the_sectors_and_the_axes_turn_with_the_image(page):
    watch = Watch("here")

    def expose(gantry_deg):
        watch.add(preview(time.time_ns(), gantry_deg=gantry_deg))
        watch.add(published())

    def side_of_dial(selector):
        dial, box = (page.locator(f".dial {each}").bounding_box() for each in ("svg", selector))
        x, y = (box[at] + box[size] / 2 - dial[at] - dial[size] / 2 for at, size in [("x", "width"), ("y", "height")])
        return np.sign([x, y]).tolist()

    watch.add(published())
    watch.add(status(view=TURNING))
    with serving(watch, 0) as url:
        page.goto(url)
        for gantry_deg, axes, side in [(10.2, ["x", "y"], [1, -1]), (100, ["y", "z"], [1, 1])]:
            expose(gantry_deg)
            expect(page.locator(".dial .angle")).to_have_text(f"{gantry_deg:.0f}°")
            assert sorted(page.locator(".guides text").all_text_contents()) == axes
            assert side_of_dial(".needle") == side
        assert [side_of_dial(".sectors .blind"), side_of_dial(".sectors .off_panel")] == [[-1, 1], [-1, -1]]
        expose(None)
        expect(page.locator(".dial .note")).to_have_text("no angle was sent")
        expect(page.locator(".dial .needle")).to_be_hidden()
        expect(page.locator(".guides *")).to_have_count(0)


def test_text_from_the_daemon_stays_text(page):
    watch, text = Watch("here"), '<img src="x"> & <b>Müller</b>'
    watch.add(published(identity=Identity(text, text, text)))
    watch.add(status(problem=text))
    with serving(watch, 0) as url:
        page.goto(url)
        expect(page.locator("#identity dd").first).to_have_text(text)
        expect(page.locator("#problem")).to_contain_text(text)
        expect(page.locator("img")).to_have_count(0)


def test_the_server_is_on_loopback_only_reads_and_needs_its_whole_address():
    with serving(Watch("here"), 0) as url:
        address = urlsplit(url)

        def ask(method, path):
            connection = HTTPConnection(address.netloc)
            connection.request(method, path)
            with connection.getresponse() as response:
                connection.close()
                return response.status

        assert address.hostname == "127.0.0.1"
        assert ask("GET", address.path) == 200
        assert ask("POST", address.path) == 501
        assert {ask("GET", path) for path in ["/", "/other/banners", f"{address.path}../server.py"]} == {404}
        with pytest.raises(InputError, match="another with --port"), serving(Watch("here"), address.port):
            pass

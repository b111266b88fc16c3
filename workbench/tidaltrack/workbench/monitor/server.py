"""Serve the page on loopback. It only subscribes to the daemon, and answers only GET."""

import re
import secrets
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from pathlib import Path

import msgspec

from tidaltrack.protocol.connection import Daemon, Feed
from tidaltrack.protocol.errors import InputError
from tidaltrack.protocol.messages import WireError
from tidaltrack.runtime.threads import use_one_thread
from tidaltrack.workbench.monitor.watch import Watch

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in (Path(__file__).parent / "page").iterdir() if path.suffix in _TYPES}
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


def run_monitor(daemon: Daemon, port: int, on_ready: Callable[[str], None]) -> None:
    """Take over this process until it is interrupted. `on_ready` gets the page's address."""
    use_one_thread()
    watch = Watch(str(daemon))
    with Feed(daemon, "monitor") as feed, serving(watch, port) as url:
        on_ready(url)
        while True:
            try:
                if message := feed.receive(0.5):
                    watch.add(message)
            except WireError as error:
                watch.add_unreadable(str(error))


@contextmanager
def serving(watch: Watch, port: int) -> Iterator[str]:
    """Yields the page's address. Its secret part keeps this machine's other users, and other web sites, out."""
    secret, stopped = secrets.token_urlsafe(12), threading.Event()

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True
        timeout = 30

        def do_GET(self) -> None:
            status, kind, body = _answer(self.path, secret, watch)
            length = {"Content-Length": str(len(body))} if isinstance(body, bytes) else {"Connection": "close"}
            self.send_response(status)
            for header in {"Content-Type": f"{kind}; charset=utf-8", **length, **_HEADERS}.items():
                self.send_header(*header)
            self.end_headers()
            for part in [body] if isinstance(body, bytes) else takewhile(lambda _: not stopped.is_set(), body):
                self.wfile.write(part)

        def handle(self) -> None:
            with suppress(ConnectionError):  # the page was closed
                super().handle()

        def log_message(self, *_: object) -> None:
            """Several requests a second are normal."""

    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except OSError as error:
        raise InputError(f"Cannot serve on port {port}: {error.strerror}. Choose another with --port.") from error
    with server:
        threading.Thread(target=server.serve_forever, args=[0.1], daemon=True).start()
        try:
            yield "http://{}:{}/{}/".format(*server.socket.getsockname(), secret)
        finally:
            stopped.set()
            server.shutdown()


def _answer(path: str, secret: str, watch: Watch) -> tuple[HTTPStatus, str, bytes | Iterator[bytes]]:
    given, slash, name = path.removeprefix("/").partition("/")
    if slash and secrets.compare_digest(given.encode(), secret.encode()):
        if name == "banners":
            events = (b"retry: 500\ndata: %b\n\n" % msgspec.json.encode(each) for each in watch.banners())
            return HTTPStatus.OK, "text/event-stream", events
        if asked := re.fullmatch(r"update\?after=([0-9]{1,18})", name):
            return HTTPStatus.OK, "application/json", msgspec.json.encode(watch.update(int(asked[1])))
        if file := _FILES.get(name or "index.html"):
            return HTTPStatus.OK, _TYPES[file.suffix], file.read_bytes()
    return HTTPStatus.NOT_FOUND, "text/plain", b"Open the whole address that `tidaltrack monitor` printed.\n"

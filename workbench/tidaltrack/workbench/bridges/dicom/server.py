"""A DICOM storage server (SCP), which reports on each patient once their files stop coming."""

import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, NoReturn
from weakref import WeakSet

from pydicom import Dataset, uid
from pynetdicom import AE, _config, evt
from pynetdicom.sop_class import Verification  # type: ignore[attr-defined]
from pynetdicom.transport import ThreadedAssociationServer

from tidaltrack.protocol.errors import InputError
from tidaltrack.trainer.planning.files import MAX_FILE_MB
from tidaltrack.workbench.bridges.dicom.completeness import verdicts
from tidaltrack.workbench.bridges.dicom.store import FullError, Store, open_store
from tidaltrack.workbench.bridges.listening import Listening, ipv4
from tidaltrack.workbench.bridges.notices import Notices

TITLE = "TIDALTRACK"
QUIET_S = 2.0  # some senders open an association for each file, so the end of one says nothing
IDLE_S = 60.0
MAX_PDU_BYTES = 2**20
STORED, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
UNKNOWN_CALLER, UNKNOWN_CALLED = 3, 7

# The size of these as sent does not limit their size in memory.
_DEFLATED = (uid.DeflatedExplicitVRLittleEndian, uid.JPIPHTJ2KReferencedDeflate)
_PREFERRED = (
    *(uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.ExplicitVRBigEndian),
    *(uid.JPEGLosslessSV1, uid.JPEGLossless, uid.JPEGLSLossless, uid.JPEG2000Lossless, uid.RLELossless),
)


@dataclass(frozen=True)
class Limits:
    file_mb: float
    total_gb: float

    def __post_init__(self) -> None:
        if not 0 < self.file_mb <= MAX_FILE_MB:
            raise InputError(f"Give --max-file-mb above 0, and at most {MAX_FILE_MB}: no larger file can be read.")
        if not self.total_gb > 0:
            raise InputError("Give --max-gb above 0.")


def receive(folder: Path, host: str, port: int, allowed: Sequence[str], limits: Limits, notices: Notices) -> NoReturn:
    """Each of `allowed` is ADDRESS, or TITLE@ADDRESS."""
    senders = {(title.strip(), str(ipv4("--allow", at))) for title, _, at in (each.rpartition("@") for each in allowed)}
    listening, arrivals = Listening.of(host, [at for _, at in senders]), SimpleQueue[Path]()
    # A sender that meets a kind of file that is not accepted may give up, and lose those that follow.
    _config.UNRESTRICTED_STORAGE_SERVICE, _config.LOG_HANDLER_LEVEL = True, "none"
    entity = AE(TITLE)
    entity.add_supported_context(Verification)
    entity.maximum_pdu_size, entity.network_timeout = MAX_PDU_BYTES, IDLE_S
    with open_store(folder, limits.total_gb * 1e9) as store:
        handlers: list[Any] = [
            (evt.EVT_REQUESTED, _on_request, [senders, notices]),
            (evt.EVT_C_STORE, _on_file, [store, arrivals, notices]),
        ]
        own = {"listening": listening, "limits": limits, "notices": notices}
        make = partial(entity.make_server, evt_handlers=handlers, server_class=_Server, **own)  # type: ignore[arg-type]
        with listening.serving(port, make) as port:
            notices.say(f"Receiving as {TITLE} on {listening.host}:{port}, into {folder}. Ctrl-C stops.")
            _report_when_quiet(arrivals, notices)


def _report_when_quiet(arrivals: SimpleQueue[Path], notices: Notices) -> NoReturn:
    latest_s: dict[Path, float] = {}
    while True:
        try:
            if (folder := arrivals.get(timeout=0.1)) not in latest_s:
                notices.say(f"Files are arriving in {folder}.")
            latest_s[folder] = time.monotonic()
        except Empty:
            for folder in [each for each, at_s in latest_s.items() if time.monotonic() - at_s >= QUIET_S]:
                del latest_s[folder]
                try:
                    notices.say("\n".join(verdicts(folder)))
                except OSError as error:  # perhaps it was moved meanwhile
                    notices.say(f"Cannot read {folder}: {error.strerror}.")


def _on_request(event: evt.Event, senders: set[tuple[str, str]], notices: Notices) -> None:
    request, peer = event.assoc.requestor.primitive, event.assoc.requestor.address
    assert request
    caller, called = request.calling_ae_title.strip(), request.called_ae_title.strip()
    if called != TITLE:
        notices.warn(f"Refused {peer}, which called {called!r}. Set its destination's title to {TITLE}.")
        _reject(event, UNKNOWN_CALLED)
    elif senders and not senders & {("", peer), (caller, peer)}:
        notices.warn(f"Refused {peer}, whose title {caller!r} is not the one that --allow gives.")
        _reject(event, UNKNOWN_CALLER)
    # The first on offer is accepted, and a sender would then make a lossy copy if that came first.
    for context in request.presentation_context_definition_list:
        offered = context.transfer_syntax
        context.transfer_syntax = [each for each in _PREFERRED if each in offered] or sorted(
            offered, key=_DEFLATED.__contains__
        )


def _reject(event: evt.Event, reason: int) -> None:
    event.assoc.acse.send_reject(1, 1, reason)  # for good, and by the service's user
    event.assoc.kill()


def _on_file(event: evt.Event, store: Store, arrivals: SimpleQueue[Path], notices: Notices) -> Dataset:
    answer = Dataset()
    try:
        if event.context.transfer_syntax in _DEFLATED:
            raise InputError("It is deflated. Send it uncompressed.")
        folder, replaced = store.add(event.encoded_dataset())
    except (InputError, OSError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) else str(error)
        notices.warn(f"Refused a file from {event.assoc.requestor.address}. {cause}")
        full = isinstance(error, FullError | OSError)
        answer.Status, answer.ErrorComment = (
            (OUT_OF_RESOURCES, "It cannot be stored.") if full else (CANNOT_UNDERSTAND, cause)
        )
        return answer
    arrivals.put(folder)
    if replaced:
        notices.warn(f"A file in {folder} came again, changed. The earlier one is kept there as replaced-*.dcm.gz.")
    answer.Status = STORED
    return answer


class _Server(ThreadedAssociationServer):
    def __init__(self, *arguments: Any, listening: Listening, limits: Limits, notices: Notices, **options: Any) -> None:
        self._listening, self._limits, self._notices = listening, limits, notices
        self._connections = WeakSet[socket.socket]()
        super().__init__(*arguments, **options)

    def get_request(self) -> tuple[socket.socket, tuple[str, int]]:
        connection, address = super().get_request()
        self._connections.add(limited := _LimitedSocket(connection, self._limits.file_mb, self._notices))
        return limited, address

    def server_close(self) -> None:
        super().server_close()
        for connection in self._connections:  # or a stalled sender would keep the process from ending
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._listening.admits(client_address[0], self._notices)


class _LimitedSocket(socket.socket):
    """pynetdicom gathers a message of any size in memory. Each gets an answer, so count the bytes since one."""

    def __init__(self, connection: socket.socket, max_mb: float, notices: Notices) -> None:
        super().__init__(fileno=connection.detach())
        self.settimeout(IDLE_S)
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._max_mb, self._notices, self._unanswered = max_mb, notices, 0

    def recv(self, size: int, flags: int = 0, /) -> bytes:
        if self._unanswered + size > self._max_mb * 1e6:
            self._notices.warn(
                f"Refused a file of over {self._max_mb:g} MB, and ended its transfer. See --max-file-mb."
            )
            raise ConnectionAbortedError
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)  # or a sender waits 40 ms for each file
        self._unanswered += len(data := super().recv(size, flags))
        return data

    def send(self, data: Any, flags: int = 0, /) -> int:
        self._unanswered = 0
        return super().send(data, flags)

import tempfile

import numpy as np
import zmq

from tests.live import PATIENCE_S
from tidaltrack.protocol import messages as m
from tidaltrack.protocol.connection import Daemon, Sender


def test_frames_arrive_as_they_were_when_sent_however_long_they_wait():
    decoder, whole = m.Decoder(m.FrameHeader), np.zeros((700, 600), np.uint16)
    kinds = [whole[:300, ::2], whole, np.zeros((40, 30), np.uint8)]
    with tempfile.TemporaryDirectory(dir="/tmp") as folder, zmq.Context.instance().socket(zmq.PULL) as socket:
        socket.rcvhwm, socket.rcvtimeo = 1, 1000 * PATIENCE_S
        socket.bind(f"ipc://{folder}/input")
        with Sender(Daemon(f"ipc://{folder}")) as sender:
            assert sender.wait_until_ready(PATIENCE_S)
            for burst in (1, 1, 2, 12, 1, 3, 12):
                for number in range(burst):
                    kinds[number % 3][:] = burst + number
                    assert sender.send_frame("a", kinds[number % 3], number)
                for number in range(burst):
                    header, pixels = decoder.decode(socket.recv())
                    assert (header.time_ns, pixels.shape) == (number, kinds[number % 3].shape)
                    assert (pixels == burst + number).all()

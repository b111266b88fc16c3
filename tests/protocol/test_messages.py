import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidaltrack.protocol import messages as m

decode = m.Decoder(m.FrameHeader | m.Markers).decode
HEADER = b'{"type":"frame","version":1,"view":"a","time_ns":1798700000123456789,"rows":2,"columns":3}\n'
PIXELS = bytes([1, 0, 2, 0, 10, 0, 0, 1, 0, 2, 255, 255])


def test_a_frame_is_a_line_of_json_then_little_endian_rows():
    header, pixels = decode(HEADER + PIXELS)
    assert header == m.FrameHeader(view="a", time_ns=1798700000123456789, rows=2, columns=3)
    assert pixels.tolist() == [[1, 2, 10], [256, 512, 65535]]


def test_pixels_go_out_the_same_whatever_their_layout_in_memory():
    header, pixels = decode(HEADER + PIXELS)
    assert m.encode(header, np.asfortranarray(pixels).astype(">u2")).partition(b"\n")[2] == PIXELS


def test_a_marker_that_is_not_a_number_travels_as_null():
    sent = m.encode(m.Markers(time_ns=5, values={"chest": float("nan"), "belly": 2.5}))
    assert decode(sent)[0].values == {"chest": None, "belly": 2.5}


def test_unknown_fields_and_a_final_newline_are_allowed():
    message, _ = decode(b'{"version":1,"type":"markers","time_ns":5,"values":{"x":1},"later":true}\r\n')
    assert message.values == {"x": 1}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (HEADER + PIXELS[:-1], "11 bytes follow"),
        (HEADER + PIXELS + b"\0", "13 bytes follow"),
        (HEADER.replace(b'"version":1', b'"version":2') + PIXELS, "version 2"),
        (HEADER.replace(b'"version":1,', b"") + PIXELS, "version"),
        (HEADER.replace(b"frame", b"photo") + PIXELS, "photo"),
        (HEADER.replace(b"1798700000123456789", b"1.7987e18") + PIXELS, "time_ns"),
        (HEADER.replace(b'"rows":2', b'"rows":-2') + PIXELS, "rows"),
        (HEADER.replace(b'"a"', b'"\xff"') + PIXELS, "(?i)utf-8"),
        (b'{"version":1,"x":' + b"[" * 60_000, "recursion|truncated"),
        (b"", "truncated"),
    ],
    ids=range(10),
)
def test_a_bad_message_is_refused_with_its_cause(data, cause):
    with pytest.raises(m.WireError, match=cause):
        decode(data)


@given(st.integers(0, len(HEADER)), st.integers(0, 8), st.binary(max_size=8))
def test_a_damaged_frame_is_refused_or_is_whole(start, length, noise):
    data = HEADER + PIXELS
    try:
        header, pixels = decode(data[:start] + noise + data[start + length :])
    except m.WireError:
        return
    assert pixels.shape == (header.rows, header.columns)

"""Write files as linacs do."""

import struct

import numpy as np
from msgspec.structs import replace
from pydicom import Dataset, uid

from tidaltrack.protocol.geometry import View


def gantry_view(shape, pixel_mm=0.6, source_x=-1000, panel_mm=500, offset_mm=0, v_axis=(0, -1, 0)):
    """As seen from the source. With the defaults, a Varian's layout."""
    side = np.sign(source_x)
    centre = [-side * panel_mm, 0, offset_mm]
    return replace(View.from_vectors([source_x, 0, 0], centre, [0, 0, -side], v_axis, pixel_mm, shape), on_gantry=True)


def _sized(data):
    return struct.pack("<i", len(data)) + data


def xim(pixels, compressed=True, **properties):
    pixels = np.asarray(pixels, np.int64)
    (rows, columns), flat = pixels.shape, pixels.ravel()
    data = b"\0VMS.XI\0" + struct.pack("<6i", 0, columns, rows, 20, 4, compressed)
    if compressed and flat.size:
        steps = flat[columns + 1 :] - flat[columns:-1] - flat[1:-columns] + flat[: -columns - 1]
        codes = (abs(steps) > 127).astype(int) + (abs(steps) > 32767)
        table = np.pad(codes, (0, -len(codes) % 4)).reshape(-1, 4) @ [1, 4, 16, 64]
        packed = steps.astype("<i4").view("u1").reshape(-1, 4)[np.arange(4) < (1 << codes)[:, None]]
        data += _sized(table.astype("u1").tobytes())
        data += _sized(flat[: columns + 1].astype("<i4").tobytes() + packed.tobytes())
        data += struct.pack("<i", 4 * flat.size)
    else:
        data += _sized(flat.astype("<i4").tobytes())
    data += struct.pack("<2i", 0, len(properties))
    for name, value in properties.items():
        data += _sized(name.encode())
        if isinstance(value, str):
            data += struct.pack("<i", 2) + _sized(value.encode())
        else:
            data += struct.pack("<id", 1, value) if isinstance(value, float) else struct.pack("<2i", 0, value)
    return data


def truebeam(gantry_deg, time_ns=1_700_000_000 * 10**9, **changes):
    """The properties of a frame, for `gantry_view`'s defaults."""
    seconds, remainder = divmod(time_ns, 10**9)
    return {
        "GantryRtn": (180.0 - gantry_deg) % 360,
        "KVSourceRtn": (270.0 - gantry_deg) % 360,
        "StartTime": seconds,
        "StartTimeRemainder": remainder,
        "KVSourceVrt": 100.0,
        "KVDetectorVrt": -50.0,
        "KVDetectorLat": 0.0,
        "KVDetectorLng": 0.0,
        "PixelWidth": 0.06,
        "ImageFlipped": 1,
    } | changes


def his(intensity):
    rows, columns = intensity.shape
    header = struct.pack("<3HI7HdH", 0x7000, 68, 100, 0, 32, 1, 1, columns, rows, 1, 0, 0.0, 4)
    return header.ljust(100, b"\0") + (65535 - intensity).astype("<u2").tobytes()


def frames_xml(frames, patient_id="", image=""):
    """Each frame is a dict of its tags."""
    items = ("".join(f"<{tag}>{value}</{tag}>" for tag, value in frame.items()) for frame in frames)
    listed = "".join(f"<Frame>{item}</Frame>\n" for item in items)
    scan = f"<Patient><ID>{patient_id}</ID></Patient><Image>{image}</Image>"
    return f"<ProjectionSet>{scan}<Frames>{listed}</Frames></ProjectionSet>"


def rtk_xml(projections, **shared):
    def tags(values):
        return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())

    top = tags({"SourceToIsocenterDistance": 1000, "SourceToDetectorDistance": 1500} | shared)
    listed = "".join(f"<Projection>{tags(each)}</Projection>\n" for each in projections)
    return f'<!DOCTYPE RTKGEOMETRY><RTKThreeDCircularGeometry version="3">{top}{listed}</RTKThreeDCircularGeometry>'


def dataset(**attributes):
    made = Dataset()
    made.update(attributes)
    return made


def write_rt_image(path, pixels, **attributes):
    image = dataset(SOPClassUID=uid.RTImageStorage, Modality="RTIMAGE")
    image.set_pixel_data(pixels, "MONOCHROME2", 16)
    image.update(attributes)
    image.save_as(path, enforce_file_format=True)
    return path

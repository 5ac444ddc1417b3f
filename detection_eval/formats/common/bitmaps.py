"""Decode the pixel masks of labeling tools. Invalid data raises `ValueError`."""

import base64
import io

import numpy as np
lazy from PIL import Image

from detection_eval._utils.arrays import Bools, Floats


def decode_cvat_rle(text: str, width: int, height: int) -> Bools:
    """Decode comma-separated run lengths, in row-major order and with the background first."""
    lengths = np.array([int(token) for token in text.split(",")])
    if lengths.sum() != width * height:
        raise ValueError(f"the runs cover {lengths.sum()} pixels, not {width} x {height}")
    return (np.arange(len(lengths)) % 2 == 1).repeat(lengths).reshape(height, width)


def decode_png(text: str, *, channel: str) -> Bools:
    """Decode a base64 image or a data URL. A pixel is set where RGBA `channel` is nonzero."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(text.rpartition(",")[2]))) as image:
            return np.asarray(image.convert("RGBA").getchannel(channel)) > 0
    except OSError:
        raise ValueError("the data is not a base64-encoded image") from None


def decode_brush_rle(data: list[int], width: int, height: int) -> Bools:
    """Decode Label Studio's bit-packed run-length encoding of an RGBA image, and take its alpha."""
    stream = io.StringIO(f"{int.from_bytes(bytes(data)):0{8 * len(data)}b}")

    def read_bits(count: int) -> int:
        if len(bits := stream.read(count)) < count:
            raise ValueError("`rle` is truncated")
        return int(bits, 2)

    if (value_count := read_bits(32)) != 4 * width * height:
        raise ValueError(f"`rle` has {value_count // 4} pixels, not {width} x {height}")
    value_bits = read_bits(5) + 1
    length_bits = [read_bits(4) + 1 for _ in range(4)]
    values, offset = np.zeros(value_count, bool), 0
    while offset < value_count:
        is_repeat = read_bits(1)
        length = read_bits(length_bits[read_bits(2)]) + 1
        run = [read_bits(value_bits) > 0 for _ in range(1 if is_repeat else length)]
        values[offset : offset + length] = run
        offset += length
    return values[3::4].reshape(height, width)


def compute_run_boxes(bitmap: Bools) -> Floats:
    """Return one box (xyxy) per horizontal run of set pixels. Their union is exactly `bitmap`."""
    y, x = np.nonzero(np.diff(bitmap, axis=1, prepend=False, append=False))
    return np.column_stack([x[::2], y[::2], x[1::2], y[::2] + 1]).astype(np.float64)

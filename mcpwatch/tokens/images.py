"""Estimate an image's tokens from its pixel size, by Anthropic's published rule."""

import binascii
import math
import struct

PIXELS_PER_TOKEN = 750
LONGEST_EDGE = 1568
MAX_TOKENS = 1600  # larger images are scaled down to this
_HEAD_CHARACTERS = 400_000  # a JPEG may put long metadata before its size
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def image_tokens(base64: str) -> int:
    try:
        width, height = _pixel_size(binascii.a2b_base64(base64[:_HEAD_CHARACTERS]))
        scale = min(1.0, LONGEST_EDGE / max(width, height, 1))
    except (ValueError, IndexError, struct.error):
        return MAX_TOKENS
    return min(MAX_TOKENS, math.ceil(width * height * scale**2 / PIXELS_PER_TOKEN))


def _pixel_size(data: bytes) -> tuple[int, ...]:
    if data.startswith(b"\x89PNG"):
        return struct.unpack_from(">II", data, 16)
    if data.startswith(b"GIF8"):
        return struct.unpack_from("<HH", data, 6)
    if data.startswith(b"\xff\xd8"):
        at = 2
        while data[at + 1] not in _JPEG_FRAMES:
            at += 2 + struct.unpack_from(">H", data, at + 2)[0]
        return struct.unpack_from(">HH", data, at + 5)[::-1]
    if data[8:16] == b"WEBPVP8X":
        return tuple(int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
    if data[8:16] == b"WEBPVP8L":
        bits = int.from_bytes(data[21:25], "little")
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    if data[8:16] == b"WEBPVP8 ":
        return tuple(side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
    raise ValueError("unknown image format")

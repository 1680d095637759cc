"""Estimate an image's tokens from its pixel size, by the rule that the model's provider publishes."""

import binascii
import math
import re
import struct
from bisect import bisect_right
from collections.abc import Callable
from functools import partial

UNREADABLE_TOKENS = 1600  # for an image whose header cannot be read
_HEAD_CHARACTERS = 400_000  # a JPEG may put long metadata before its size
_JPEG_FRAMES = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


def image_tokens(base64: str, model: str | None) -> int:
    try:
        size = _pixel_size(binascii.a2b_base64(base64[:_HEAD_CHARACTERS]))
    except (ValueError, IndexError, struct.error):
        return UNREADABLE_TOKENS
    rule = next(rule for pattern, rule in _RULES if re.search(pattern, model or "", re.IGNORECASE))
    return rule(max(*size, 1), max(min(size), 1))


def _patches(side: int, max_edge: int, max_patches: int, factor: float, long: int, short: int) -> int:
    """The square patches that cover the image, once it is scaled down to fit both limits."""

    def count(edge: int) -> int:
        return math.ceil(edge / side) * math.ceil(max(1, round(short * edge / long)) / side)

    edge = bisect_right(range(1, min(long, max_edge) + 1), max_patches, key=count)
    return math.ceil(round(count(edge) * factor, 6))


def _openai_tiles(base: int, per_tile: int, long: int, short: int) -> int:
    scale = min(1, 2048 / long, 768 / short)
    return base + per_tile * math.ceil(round(long * scale) / 512) * math.ceil(round(short * scale) / 512)


def _gemini_tiles(long: int, short: int) -> int:
    side = min(768, max(256, int(short / 1.5)))
    return 258 if long <= 384 else 258 * math.ceil(long / side) * math.ceil(short / side)


# The first pattern found in the model's name decides. OpenAI's rules are those for high detail.
_RULES: tuple[tuple[str, Callable[[int, int], int]], ...] = (
    (r"claude-[23]|(opus|sonnet|haiku)-4(?![-.][7-9](?!\d))", partial(_patches, 28, 1568, 1568, 1)),
    (r"gemini-[12]", _gemini_tiles),
    (r"gemini", lambda long, short: 1120),
    (r"gpt-4o-mini", partial(_openai_tiles, 2833, 5667)),
    (r"gpt-4\.1-mini", partial(_patches, 32, 2048, 1536, 1.62)),
    (r"gpt-4\.1-nano", partial(_patches, 32, 2048, 1536, 2.46)),
    (r"gpt-4", partial(_openai_tiles, 85, 170)),
    (r"\bo4-mini", partial(_patches, 32, 2048, 1536, 1.72)),
    (r"\bo[13]\b", partial(_openai_tiles, 75, 150)),
    (r"gpt-5(\.[23]\b|(\.1)?(-codex)?-(mini|nano))", partial(_patches, 32, 2048, 1536, 1.2)),
    (r"gpt-5(\.1)?(?![.\d])", partial(_openai_tiles, 70, 140)),
    (r"gpt", partial(_patches, 32, 2048, 2500, 1.2)),
    (r"", partial(_patches, 28, 2576, 4784, 1)),  # Claude 4.7 and later, and any unknown model
)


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

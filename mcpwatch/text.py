"""Write figures and recorded text for people. What is not known is a dash, never a zero."""

import re
import time

UNKNOWN = "—"
SIZE_UNITS = ("B", "kB", "MB", "GB")

# Control characters and the marks that reorder text; tabs and newlines are dealt with apart.
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def printable(text: str) -> str:
    """Recorded text with nothing in it that a terminal would act on."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n")).expandtabs(4)


def one_line(text: str) -> str:
    return text if text.isprintable() else printable(text).replace("\n", " ")


def has_words(text: str, words: str) -> bool:
    """Whether all the words occur in the text, in any case and order."""
    folded = text.casefold()
    return all(word in folded for word in words.casefold().split())


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def number(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}"


def short_number(value: float | None) -> str:
    if value is None or abs(value) < 1000:
        return number(value)
    for size, suffix in ((1e3, "k"), (1e6, "M"), (1e9, "G")):
        if abs(value) < 999.5 * size:
            return f"{value / size:.{1 if abs(value) < 99.95 * size else 0}f}{suffix}"
    return f"{value:.1e}"


def percent(share: float | None) -> str:
    """Rounding never makes a share look like all or nothing."""
    if share is None:
        return UNKNOWN
    if 0 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 else f"{share:.0%}"


def signed(share: float | None) -> str:
    """A change. One too small to show has no sign."""
    return UNKNOWN if share is None else f"{share:+.1%}" if round(share, 3) else "0%"


def size(total: int) -> str:
    power = min((len(str(total)) - 1) // 3, len(SIZE_UNITS) - 1)
    return f"{total / 1000**power:.{min(power, 1)}f} {SIZE_UNITS[power]}"


def money(dollars: float | None) -> str:
    if dollars is None:
        return UNKNOWN
    return "<$0.001" if 0 < dollars < 0.0005 else f"${dollars:,.{2 if abs(dollars) >= 1 else 3}f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 0.9995:
        return f"{seconds * 1000:.{1 if seconds < 0.00995 else 0}f}ms"
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def stopwatch(seconds: float) -> str:
    minutes, tenths = divmod(max(0, int(seconds * 10)), 600)
    if minutes < 60:
        return f"{minutes}:{tenths / 10:04.1f}"
    return f"{minutes // 60}:{minutes % 60:02}:{tenths // 10:02}"


def clock(timestamp: float) -> str:
    return time.strftime("%H:%M:%S", time.localtime(timestamp))


def date_and_time(timestamp: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(timestamp))

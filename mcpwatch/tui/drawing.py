"""Draw lines from spans of text. Everything on screen passes through here, so recorded text stays text."""

from collections.abc import Collection, Sequence

from rich.cells import cell_len, set_cell_size
from rich.segment import Segment
from textual.content import Content
from textual.strip import Strip

from mcpwatch.charts import HEIGHTS
from mcpwatch.charts import Line as Line
from mcpwatch.charts import Span as Span
from mcpwatch.model import END, Call, Outcome, ToolKey
from mcpwatch.text import one_line
from mcpwatch.tui.themes import ColorTheme

Cell = str | Span | Line

EIGHTHS = " ▏▎▍▌▋▊▉"
ARM_MARKS = (("●", "primary"), ("▲", "warning"), ("■", "accent"), ("◆", "success"))
OUTCOMES: dict[Outcome, Span] = {
    Outcome.OK: ("✓ ok", "success"),
    Outcome.ERROR: ("✗ error", "error"),
    Outcome.INFRASTRUCTURE: ("! outage", "warning"),
    Outcome.OVERSIZE: ("✗ too large", "error"),
    Outcome.CANCELLED: ("– cancelled", "muted"),
    Outcome.PENDING: ("… running", "primary"),
    Outcome.UNKNOWN: ("? unknown", "muted"),
}


def plain_title(text: str) -> Content | None:
    """For a border, which would read a string as markup."""
    return Content(one_line(text)) if text else None


def spans(cell: Cell) -> Line:
    if isinstance(cell, str):
        return [(cell, "")]
    return cell if isinstance(cell, list) else [cell]


def width_of(cell: Cell) -> int:
    return sum(cell_len(one_line(text)) for text, _ in spans(cell))


def fit(cell: Cell, width: int, right: bool = False) -> Line:
    """Exactly this wide: padded, or cut with an ellipsis."""
    line = [(one_line(text[: width * 4 + 8]), style) for text, style in spans(cell)]
    spare = width - sum(cell_len(text) for text, _ in line)
    if spare >= 0:
        return [(" " * spare, ""), *line] if right else [*line, (" " * spare, "")]
    cut: Line = []
    room = width
    for text, style in line:
        if cell_len(text) >= room:
            return [*cut, (set_cell_size(text, room - 1) + "…" if room else "", style)]
        cut.append((text, style))
        room -= cell_len(text)
    return cut


def first_that_fits(width: int, *choices: Cell) -> Line:
    return spans(next((choice for choice in choices if width_of(choice) <= width), choices[-1]))


def spread(left: Cell, right: Cell, width: int) -> Line:
    """One at each end; the left gives way."""
    return [*fit(left, max(0, width - width_of(right) - 1)), (" ", ""), *spans(right)]


def strip(color_theme: ColorTheme, line: Cell, width: int, background: str = "background") -> Strip:
    return Strip(
        [
            Segment(text, color_theme.style(f"foreground on {background} {style}"))
            for text, style in fit(line, width)
        ],
        width,
    )


def bar(share: float, width: int) -> str:
    eighths = round(min(1.0, max(0.0, share)) * width * 8) or (1 if share > 0 else 0)
    return "█" * (eighths // 8) + EIGHTHS[eighths % 8].strip()


def gauge(share: float, width: int) -> Line:
    filled = min(width, round(share * width) or (1 if share > 0 else 0))
    return [("━" * filled, "primary"), ("─" * (width - filled), "border")]


def sparkline(values: Sequence[float]) -> str:
    top = max(values, default=0) or 1
    return "".join(HEIGHTS[min(7, int(value / top * 8))] for value in values)


def shows_servers(keys: Collection[ToolKey], width: int) -> bool:
    """Whether a list of these tools names their servers. It does so in every row or in none."""
    is_ambiguous = len({tool for _, tool in keys}) < len(keys)
    return is_ambiguous or all(cell_len(server) + 1 + cell_len(tool) <= width for server, tool in keys)


def tool_name(server: str, tool: str, with_server: bool, style: str = "") -> Line:
    return [(f"{server}." if server and with_server else "", "muted"), (tool, style)]


def call_name(call: Call, with_server: bool) -> Line:
    marks = [("» " if call.agent else "", "accent"), ("↳ " if call.retry else "", "warning")]
    return [*marks, *tool_name(call.server, call.tool, with_server)]


def arm_mark(index: int) -> Span:
    return ARM_MARKS[index % len(ARM_MARKS)]


def status_of(call: Call, timestamp: float) -> Span:
    outcome = call.outcome
    if outcome is Outcome.OK and call.retried_at is not None:
        return "↻ retried", "warning"
    if outcome is Outcome.PENDING and call.progress and timestamp == END:
        return f"… {call.progress}", "primary"
    if outcome is Outcome.OK and call.is_lookup:
        return "✓ look-up", "muted"
    if outcome is Outcome.OK and call.retry:
        return "✓ retry?" if call.retry.likely else "✓ retry", "success"
    return OUTCOMES[outcome]

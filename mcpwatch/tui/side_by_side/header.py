"""The top line: which task and run are on screen."""

from functools import partial

from textual import events

from mcpwatch.tui.drawing import Line, spread, width_of
from mcpwatch.tui.side_by_side.runs import ChosenRuns
from mcpwatch.tui.widgets.canvas import Canvas


class Header(Canvas):
    """Each fact follows the key that changes it, and a click on it presses that key."""

    def __init__(self, runs: ChosenRuns) -> None:
        super().__init__(id="header", background="surface")
        self._runs = runs
        self._keys: list[tuple[range, str]] = []

    def update(self, arms_shown: int) -> None:
        self.show(partial(self._lines_for, arms_shown))

    def _lines_for(self, arms_shown: int, width: int, _height: int) -> list[Line]:
        runs = self._runs
        facts = [
            ("t" if len(runs.tasks) > 1 else "", f"task: {runs.task}" if runs.task else ""),
            ("u", f"run {runs.run_index + 1} of {runs.run_count}" if runs.run_count > 1 else ""),
            (".", f"{arms_shown} of {len(runs.open)} arms" if arms_shown < len(runs.open) else ""),
        ]
        line: Line = [(" mcpwatch ", "bold primary"), (" ↺ side by side", "bold accent")]
        self._keys = []
        for key, words in facts:
            if words:
                start = width_of(line)
                line += [(f"  {key} " if key else "  ", "bold primary"), (words, "")]
                self._keys.append((range(start, width_of(line)), "full_stop" if key == "." else key))
        line += [(f"  {note}", "warning") for note in runs.absent]
        tokenizer = f"tokenizer {runs.arms[0].runs[0].tokenizer} "
        return [
            spread(line, (tokenizer, "muted"), width) if width_of(line) + len(tokenizer) < width else line
        ]

    def on_click(self, event: events.Click) -> None:
        event.stop()
        if key := next((key for place, key in self._keys if event.x in place), ""):
            self.app.simulate_key(key)

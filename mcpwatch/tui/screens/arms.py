"""Arms side by side, on one transport."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from mcpwatch.charts import line_chart
from mcpwatch.compare.alignment import differs
from mcpwatch.compare.arms import session_of
from mcpwatch.compare.render.view import NO_TASK
from mcpwatch.compare.runs import Arm, by_task
from mcpwatch.metrics.session import Metrics, MetricsCache, metrics_of
from mcpwatch.metrics.summary import SessionSummary, summarize
from mcpwatch.model import Call, State
from mcpwatch.sessions.loader import SessionLoader
from mcpwatch.text import number
from mcpwatch.tui.arm_cards import card_lines, describe_menus, describe_row, menu_basis
from mcpwatch.tui.base import app_of
from mcpwatch.tui.dialogs import save_snapshot
from mcpwatch.tui.drawing import Cell, Line, arm_mark, call_name, spread
from mcpwatch.tui.screens.choice import ChoiceScreen
from mcpwatch.tui.screens.playback import PlaybackScreen
from mcpwatch.tui.screens.reader import ReaderScreen
from mcpwatch.tui.sides import Sides
from mcpwatch.tui.subject import Subject
from mcpwatch.tui.views.calls import status_of
from mcpwatch.tui.widgets.canvas import Canvas
from mcpwatch.tui.widgets.keys import Keys
from mcpwatch.tui.widgets.rows import Column, Rows

MAX_COLUMNS = 4


def tasks_of(arms: Sequence[Arm]) -> dict[str, list[list[SessionSummary]]]:
    """Each task's runs, per arm. Arms with no task in common are set side by side as they are."""
    split = [by_task(arm.runs) for arm in arms]
    shared = [task for task in split[0] if any(task in other for other in split[1:])]
    return {task: [each.get(task, []) for each in split] for task in shared} or {
        "": [arm.runs for arm in arms]
    }


class ArmsScreen(PlaybackScreen):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("d", "difference(1)", "Difference", tooltip="Jump to the next difference"),
        Binding(
            "D", "difference(-1)", "Back to difference", show=False, tooltip="Jump to the previous difference"
        ),
        Binding("a", "align", "Align", tooltip="Align by calls, or by time"),
        Binding("m", "menus", "Menus", tooltip="Show how the menus differ"),
        Binding("c", "compare", "Compare", tooltip="Show the table of arms, with the verdict"),
        Binding("t", "task", "Task", show=False, tooltip="Pick the task"),
        Binding("r", "run(1)", "Run", show=False, tooltip="Show the next run"),
        Binding("R", "run(-1)", "Previous run", show=False, tooltip="Show the previous run"),
        Binding("full_stop", "slide(1)", "More arms", show=False, tooltip="Scroll the arms to the right"),
        Binding("comma", "slide(-1)", "Earlier arms", show=False, tooltip="Scroll the arms to the left"),
        Binding("s", "snapshot", "Snapshot", show=False, tooltip="Save the arms on screen as TOML"),
        Binding("n", "trouble(1)", "Failure", show=False, tooltip="Jump to the next failure or retry"),
    ]

    def __init__(self, arms: Sequence[Arm], task: str | None = None) -> None:
        super().__init__()
        self._arms = arms
        self._tasks = tasks_of(arms)
        self._task_name = task if task in self._tasks else next(iter(self._tasks))
        self._run = self._slid = 0
        self._by_time = False
        self._lanes: list[
            tuple[int, SessionSummary, SessionLoader]
        ] = []  # with the arm's place among all the arms
        self._caches: dict[int, MetricsCache] = defaultdict(MetricsCache)  # by lane
        self._absent: list[str] = []
        self._sides = Sides([], by_time=False)
        self._metrics: list[Metrics] = []
        self._differences: list[float] | None = None
        self._drawn_position: object = None
        self._header = Canvas(id="header", background="surface")
        self._cards = [Canvas(classes="pane") for _ in range(MAX_COLUMNS)]
        self._rows = Rows([], self._cells)
        self._chart = Canvas(classes="chart")

    def compose(self) -> ComposeResult:
        yield from (
            self._header,
            self.playback_bar,
            Horizontal(*self._cards, id="cards"),
            self._rows,
            self._chart,
        )
        yield Keys()

    def on_mount(self) -> None:
        self._load()

    @property
    def loaders(self) -> list[SessionLoader]:
        return [loader for _, _, loader in self._lanes]

    @property
    def _run_count(self) -> int:
        return max(map(len, self._tasks[self._task_name]))

    @property
    def _columns(self) -> list[int]:
        """The lanes on screen. The baseline stays while the others scroll."""
        return [0, *range(1 + self._slid, len(self._lanes))][: min(MAX_COLUMNS, len(self._lanes))]

    def _load(self) -> None:
        store = app_of(self).store
        self.on_unmount()
        self._lanes, self._absent, self._slid = [], [], 0
        for index, (arm, runs) in enumerate(zip(self._arms, self._tasks[self._task_name], strict=True)):
            run = runs[min(self._run, len(runs) - 1)] if runs else None
            if run and (session := session_of(store, run)):
                self._lanes.append((index, run, store.follow(session)))
            else:
                self._absent.append(f"{arm.name}: {'not retained' if run else 'no run'}")
        self._restart()

    def _restart(self) -> None:
        self.playhead.is_playing, self.stops_are_stale = False, True
        self.playhead.seek(1)
        self.draw_now()

    def stops(self) -> Sequence[float]:
        sessions = [loader.session for loader in self.loaders if loader.session]
        self._by_time &= all(session.timed for session in sessions)
        self._sides, self._differences = Sides(sessions, self._by_time), None
        return self._sides.stops

    def troubles(self) -> Sequence[float]:
        return self._sides.troubles()

    def draw(self) -> None:
        self.update_stops()
        position, sides, columns = self.playhead.position, self._sides, self._columns
        self._metrics = [
            self._caches[side].at(session, sides.timestamp(side, position))
            for side, session in enumerate(sides.sessions)
        ]
        for place, card in enumerate(self._cards):
            card.display = place < len(columns)
            if card.display:
                self._draw_card(card, columns[place])
        self._rows.columns = [Column("") for _ in columns]
        self._rows.empty = (
            "No calls yet. → steps, and space plays." if self._lanes else "No recording is retained."
        )
        shown = sides.rows_shown(position)
        moved, self._drawn_position = (position, shown) != self._drawn_position, (position, shown)
        self._rows.show(shown, shown - 1 if moved else None)
        self._header.show(lambda width, _: [self._header_line(width)])
        align = f"align: {'time' if self._by_time else 'calls'}"
        self.playback_bar.update(f"{align}  {self.idle_note}" if self._by_time else align, align)
        self._draw_chart()

    def _draw_card(self, card: Canvas, side: int) -> None:
        index, run, loader = self._lanes[side]
        is_live = loader.session and loader.session.state is State.LIVE
        note = "● live" if is_live else "counterfactual" if run.counterfactual else run.verdict or ""
        run_name = f"run {run.run}" if run.run and self._run_count > 1 else ""
        card.set_titles(
            f"{arm_mark(index)[0]} {self._arms[index].name}", " · ".join(filter(None, (run_name, note)))
        )
        card.show(partial(card_lines, self._metrics, side))

    def _header_line(self, width: int) -> Line:
        facts: Line = [(" mcpwatch ", "bold primary"), (" ↺ side by side", "bold accent")]
        if self._task_name:
            facts += [("  t" if len(self._tasks) > 1 else " ", "primary"), (f" task: {self._task_name}", "")]
        if self._run_count > 1:
            facts += [("  r", "primary"), (f" run {self._run + 1} of {self._run_count}", "")]
        if len(self._lanes) > MAX_COLUMNS:
            facts += [("  , .", "primary"), (f" {len(self._lanes)} arms", "")]
        facts += [(f"  {note}", "warning") for note in self._absent]
        return spread(facts, (f"{self._arms[0].runs[0].tokenizer} ", "muted"), width)

    def _draw_chart(self) -> None:
        basis, menus = menu_basis(self._metrics)
        has_menus = None not in menus
        self._chart.set_titles(f"Cumulative tokens: {f'menu {basis}, then ' if has_menus else ''}calls", "")
        sides, position, end = self._sides, self.playhead.position, self.playhead.stops[-1]
        starts = [(menu or 0) * has_menus for menu in menus]
        totals = [metrics.stats.tokens for metrics in self._metrics]

        def value_at(side: int, share: float) -> float | None:
            # A running call's result is not known yet, so the line never passes the figure on the card.
            return (
                starts[side] + min(totals[side], sides.spent(side, share * end))
                if share * end <= position
                else None
            )

        series = [
            (arm_mark(index), partial(value_at, side)) for side, (index, _, _) in enumerate(self._lanes)
        ]
        top = max(map(sum, zip(starts, totals, strict=True)), default=0)
        self._chart.show(partial(line_chart, series, top))

    def _cells(self, row: int) -> Sequence[Cell]:
        width, calls = self._rows.width_of(""), self._sides.rows[row]
        is_different = self.playhead.is_at_end or not self._by_time
        is_different = is_different and differs(self._sides.partners(row))
        return [self._cell(calls[side], side, is_different and side > 0, width) for side in self._columns]

    def _cell(self, call: Call | None, side: int, is_different: bool, width: int) -> Cell:
        edge: Line = [
            (
                "≠ " if is_different and (call or not self._by_time) else "│ ",
                "accent" if is_different else "border",
            )
        ]
        edge *= side > 0
        if call is None:
            return edge
        timestamp = max(self._metrics[side].timestamp, call.started)
        call = call.as_of(timestamp)
        words, style = status_of(call, timestamp)
        status = f" {words:<11}" if width >= 50 else f" {words[0]}"
        right: Line = [(number(call.tokens), ""), (status, style)]
        return spread([*edge, *call_name(call, width - 24)], right, width)

    @property
    def _named(self) -> list[tuple[str, Metrics]]:
        return [
            (self._arms[index].name, metrics)
            for (index, _, _), metrics in zip(self._lanes, self._metrics, strict=True)
        ]

    def on_rows_opened(self) -> None:
        calls = self._sides.partners(self._rows.cursor)
        describe = partial(describe_row, self._named, calls, app_of(self).masked)
        self.app.push_screen(ReaderScreen(Subject(next(call.tool for call in calls if call), describe)))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        offered = {
            "task": len(self._tasks) > 1,
            "run": self._run_count > 1,
            "slide": len(self._lanes) > MAX_COLUMNS,
        }
        return offered.get(action, super().check_action(action, parameters))

    def action_menus(self) -> None:
        if named := self._named:
            mask = app_of(self).masked
            self.app.push_screen(ReaderScreen(Subject("Menus", lambda _: describe_menus(named, mask))))

    def action_difference(self, direction: int) -> None:
        self._differences = self._sides.differences() if self._differences is None else self._differences
        self.jump(self._differences, direction, "difference")

    def action_align(self) -> None:
        if not all(session.timed for session in self._sides.sessions):
            app_of(self).notify_info(
                "A transcript here has no times, so the arms can only be aligned by calls."
            )
            return
        self._by_time = not self._by_time
        self._restart()

    def action_task(self) -> None:
        tasks = list(self._tasks)

        def choose(index: int | None) -> None:
            if index is not None:
                self._task_name, self._run = tasks[index], 0
                self._load()

        names = [task or NO_TASK for task in tasks]
        self.app.push_screen(ChoiceScreen("Task", names, tasks.index(self._task_name)), choose)

    def action_run(self, direction: int) -> None:
        self._run = (self._run + direction) % self._run_count
        self._load()

    def action_slide(self, direction: int) -> None:
        self._slid = min(max(0, self._slid + direction), len(self._lanes) - MAX_COLUMNS)
        self.draw_now()

    def action_snapshot(self) -> None:
        for loader in self.loaders:
            loader.catch_up()
        self.stops_are_stale = True
        self.draw_now()
        save_snapshot(app_of(self), [*self._named])

    def action_compare(self) -> None:
        from mcpwatch.tui.screens.compare import CompareScreen

        if isinstance(self.app.screen_stack[-2], CompareScreen):
            self.action_back()
            return
        followed = {id(run): loader.session for _, run, loader in self._lanes if loader.files}

        def current(run: SessionSummary) -> SessionSummary:
            session = followed.get(id(run))
            return summarize(metrics_of(session)) if session else run

        self.app.push_screen(CompareScreen([Arm(arm.name, [*map(current, arm.runs)]) for arm in self._arms]))

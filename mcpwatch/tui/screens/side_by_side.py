"""The screen itself: its layout and its keys."""

import gc
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message

from mcpwatch.compare.accounting import Accounting
from mcpwatch.compare.comparison import Comparison, compare, compare_runs
from mcpwatch.compare.runs import Arm
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import END, State
from mcpwatch.sessions.loader import SessionLoader
from mcpwatch.text import stopwatch
from mcpwatch.tui.base import Background, app_of
from mcpwatch.tui.dialogs import save_comparison
from mcpwatch.tui.document import Document
from mcpwatch.tui.drawing import Cell
from mcpwatch.tui.modals.reader import ReaderScreen
from mcpwatch.tui.screens.playback import PlaybackScreen
from mcpwatch.tui.side_by_side.aligned import AlignedCalls
from mcpwatch.tui.side_by_side.call_list import ONE_LINE, WIDE, CallList
from mcpwatch.tui.side_by_side.cards import LEADING, Cards, card_height, card_note
from mcpwatch.tui.side_by_side.chart import BillChart
from mcpwatch.tui.side_by_side.details import describe_menus, describe_row
from mcpwatch.tui.side_by_side.header import Header
from mcpwatch.tui.side_by_side.headline import Headline, describe_result, headline_lines
from mcpwatch.tui.side_by_side.runs import ChosenRuns
from mcpwatch.tui.side_by_side.task_picker import TaskPicker
from mcpwatch.tui.side_by_side.timeline import ByCalls, ByTime, Timeline
from mcpwatch.tui.widgets.canvas import Canvas
from mcpwatch.tui.widgets.keys import Keys

MAX_COLUMNS = 4
BORDERS = 2
TIGHT = 24  # a narrower card has no padding
LOWEST_CHART, TALLEST_CHART = 6, 16
FEWEST_LINES = 12  # of calls, that the chart must leave room for


class SideBySideScreen(PlaybackScreen):
    """One run of each arm, played on one playhead. The first arm is the baseline."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("w", "why", "Why", tooltip="Break the difference down by cause"),
        Binding(
            "b",
            "biggest(1)",
            "Biggest difference",
            tooltip="Go to the difference that cost most, then the next",
        ),
        Binding(
            "B",
            "biggest(-1)",
            "Bigger difference",
            show=False,
            tooltip="Go back to the previous, bigger difference",
        ),
        Binding("d", "difference(1)", "Next difference", tooltip="Jump to the next difference"),
        Binding(
            "D",
            "difference(-1)",
            "Previous difference",
            show=False,
            tooltip="Jump to the previous difference",
        ),
        Binding("c", "compare", "Compare", tooltip="Compare all the runs of these arms"),
        Binding("A", "align", "Align", tooltip="Align by calls, or by time"),
        Binding("m", "menus", "Menus", tooltip="Show how the menus differ"),
        Binding("z", "fold", "Fold", tooltip="Show the calls that are identical in every arm, or fold them"),
        Binding("s", "snapshot", "Snapshot", tooltip="Save the whole comparison as TOML"),
        Binding("t", "task", "Task", show=False, tooltip="Pick a task from a list of their results"),
        Binding("u", "run(1)", "Next run", show=False, tooltip="Show the next run"),
        Binding("U", "run(-1)", "Previous run", show=False, tooltip="Show the previous run"),
        Binding("full_stop", "slide(1)", "More arms", show=False, tooltip="Scroll the arms to the right"),
        Binding("comma", "slide(-1)", "Earlier arms", show=False, tooltip="Scroll the arms to the left"),
        Binding("n", "failure(1)", "Next failure", show=False, tooltip="Jump to the next failure or retry"),
    ]

    @dataclass
    class WantsComparison(Message):
        """Asks the app for the tables of these arms."""

        arms: Sequence[Arm]

    def __init__(self, arms: Sequence[Arm], task: str | None = None) -> None:
        super().__init__()
        self._runs = ChosenRuns(arms, task)
        self._comparison: Comparison | None = None  # of the runs on screen, whole
        self._aligned = AlignedCalls([])
        self._by_calls, self._by_time = ByCalls(self._aligned, ()), ByTime(self._aligned)
        self._is_by_time = False
        self._unfolded: set[int] = set()
        self._slid = 0  # arms that have scrolled out of view
        self._rank: int | None = None  # of the difference that was gone to, among the costliest
        self._metrics: list[Metrics] = []
        self._drawn_position: object = None
        self._comparer, self._preparer = Background(self, rest=2.0), Background(self, rest=2.0)
        self._header = Header(self._runs)
        self._headline = Headline()
        self._cards = [Canvas(classes="card") for _ in range(MAX_COLUMNS)]
        self._card_row = Horizontal(*self._cards, id="cards")
        self._list = CallList()
        self._chart = BillChart()

    def compose(self) -> ComposeResult:
        yield from (self._header, self._headline, self.playback_bar, self._card_row, self._list, self._chart)
        yield Keys()

    def on_mount(self) -> None:
        self._load()
        gc.freeze()  # a full collection over two runs of 10,000 calls holds a key up for 0.2 s

    def on_unmount(self) -> None:
        gc.unfreeze()

    def on_resize(self) -> None:
        self.draw_now()

    @property
    def loaders(self) -> list[SessionLoader]:
        return [each.loader for each in self._runs.open]

    @property
    def _timeline(self) -> Timeline:
        if not self._is_by_time:
            return self._by_calls
        if self._by_time.aligned is not self._aligned:
            self._by_time = ByTime(self._aligned)
        return self._by_time

    @property
    def _columns(self) -> list[int]:
        """The sides on screen. The baseline stays while the others scroll."""
        count = len(self._aligned.sides)
        return [0, *range(1 + self._slid, count)][: min(MAX_COLUMNS, count)]

    def _load(self) -> None:
        self._runs.load(app_of(self).store)
        named = [(each.name, each.run) for each in self._runs.open]
        self._comparison = compare_runs(named) if named else None
        self._unfolded, self._slid, self._rank, self.stops_are_stale = set(), 0, None, True
        self.playhead.is_playing, self.playhead.position = True, 0.0
        self.draw_now()

    def stops(self) -> Sequence[float]:
        self._aligned = aligned = AlignedCalls(self._runs.sides())
        self._is_by_time &= all(side.session.timed for side in aligned.sides)
        self._by_calls = ByCalls(aligned, self._unfolded)
        self._preparer.run(partial(_prepare, self._by_calls), partial(setattr, self, "_by_time"))
        if any(loader.files for loader in self.loaders):
            self._compare_live_runs()
        return self._timeline.stops

    def _compare_live_runs(self) -> None:
        runs = self._runs.open

        def show(comparison: Comparison) -> None:
            if runs is self._runs.open:
                self._comparison, self.is_stale = comparison, True

        self._comparer.run(lambda: compare_runs([(each.name, each.summary()) for each in runs]), show)

    def failures(self) -> Sequence[float]:
        return self._timeline.failures

    def draw(self) -> None:
        self.update_stops()
        timeline, position, sides = self._timeline, self.playhead.position, self._aligned.sides
        self._metrics = [
            side.metrics_at(timeline.timestamp(index, position)) for index, side in enumerate(sides)
        ]
        accounting = (
            self._comparison.accounting if self._comparison else Accounting(provider=False, menu=None)
        )
        billed_until = [timeline.billed_until(index, position) for index in range(len(sides))]
        cards = Cards(sides, self._metrics, billed_until, accounting)
        sentence = self._sentence(self.size.width)
        self._lay_out(len(sentence))
        self._header.update(len(self._columns))
        self._headline.show(lambda _width, _height: sentence)
        run_number = self._runs.run_index + 1 if self._runs.run_count > 1 else None
        for card, index in zip(self._cards, self._columns, strict=False):
            side = sides[index]
            card.set_titles(f"{side.mark[0]} {side.name}", card_note(side, run_number))
            card.set_classes(
                f"card {side.mark[1]} {'tight' if self.size.width < TIGHT * len(self._columns) else ''}"
            )
            card.show(partial(cards.lines, index))
        self._draw_list()
        menus = (
            [cards.menu_in_size(side, side.metrics_at(END)) for side in sides]
            if not cards.is_billed
            else None
        )
        self._chart.update(timeline, position, menus)
        if self._is_by_time:
            clock = f"{stopwatch(position)} of {stopwatch(timeline.stops[-1])}"
            self.playback_bar.update(
                f"aligned by time  {clock}  {self.idle_note}", f"by time  {clock}", clock
            )
        else:
            self.playback_bar.update("aligned by calls", "by calls")

    def _lay_out(self, sentence_lines: int) -> None:
        """The calls come first. The chart takes the room that they leave, if that is enough."""
        count, (width, height) = len(self._columns), self.size
        for place, card in enumerate(self._cards):
            card.display = place < count
        room, entries = width // max(1, count) - 2 * BORDERS, len(self._timeline.entries)
        free = height - 3 - sentence_lines - BORDERS  # the header, the playback bar and the keys
        cards = card_height(room) + BORDERS
        if free - cards < 2:  # not even one call would show
            cards = min(cards, LEADING + BORDERS)
        spare = free - cards
        has_room_for_two = room < WIDE and entries * 2 <= spare - LOWEST_CHART
        self._list.row_height = 2 if room < ONE_LINE or has_room_for_two else 1
        lines = max(2, entries * self._list.row_height)
        chart = min(TALLEST_CHART, max(spare - lines, min(spare // 3, spare - FEWEST_LINES)))
        self._chart.display = chart >= LOWEST_CHART and count > 0
        for widget, wanted in (
            (self._headline, sentence_lines),
            (self._card_row, cards),
            (self._chart, max(0, chart)),
        ):
            if widget.styles.height is None or widget.styles.height.cells != wanted:
                widget.styles.height = wanted

    def _sentence(self, width: int) -> list[Cell]:
        if self._comparison is None:
            return []
        if any(side.session.state is State.LIVE for side in self._aligned.sides):
            note = "This may change: a run is still live."
        elif any(not side.run.complete for side in self._aligned.sides):
            note = "A run is incomplete, which may make it look better."
        elif any(side.run.counterfactual for side in self._aligned.sides):
            note = "Simulated: no agent made these calls."
        else:
            note = "With one run each, that may be chance." if len(self._aligned.sides) > 1 else ""
        return headline_lines(self._comparison.sentence, note, width)

    def _draw_list(self) -> None:
        rows, timeline, position = self._list, self._timeline, self.playhead.position
        rows.set_moment(timeline, self._columns, [each.timestamp for each in self._metrics])
        if not self._aligned.sides:
            rows.empty = "The files of these runs are gone."
        elif timeline.entries:
            rows.empty = "" if self.playhead.is_playing else "No calls yet. → steps, and space plays."
        else:
            rows.empty = "These runs made no calls."
        shown = timeline.entries_shown(position)
        has_moved, self._drawn_position = (position, shown) != self._drawn_position, (position, shown)
        if has_moved:
            self._rank = None
        rows.show(shown, shown - 1 if has_moved else None)
        title = (
            "Calls, and the tokens billed for each"
            if self._aligned.is_billed
            else "Calls, and their sizes in tokens"
        )
        rank = ""
        if self._rank is not None:
            rank = f"biggest difference {self._rank + 1:,} of {len(self._aligned.costliest):,}"
        if (title, rank) != (rows.border_title, rows.border_subtitle or ""):
            rows.border_title, rows.border_subtitle = title, rank

    @property
    def _named_metrics(self) -> list[tuple[str, Metrics]]:
        return [(side.name, now) for side, now in zip(self._aligned.sides, self._metrics, strict=True)]

    def on_headline_clicked(self) -> None:
        self.action_why()

    def on_bill_chart_clicked(self, event: BillChart.Clicked) -> None:
        self.playhead.is_playing = False
        self.playhead.go_to(event.position)
        self.draw_now()

    def on_rows_moved(self) -> None:
        """Or playing would pull the cursor away again."""
        if self.playhead.is_playing or self._rank is not None:
            self.playhead.is_playing, self._rank = False, None
            self.draw_now()

    def on_rows_opened(self) -> None:
        self.playhead.is_playing = False
        cursor = self._list.cursor
        entry = self._timeline.entries[cursor]
        if entry.length > 1:
            self._unfolded.add(entry.row)
            self._refold()
            return
        calls = self._aligned.rows[entry.row]
        billed = [side.bill for side in self._aligned.sides]
        describe = partial(describe_row, self._named_metrics, calls, app_of(self).masked, bills=billed)
        self.app.push_screen(ReaderScreen(Document(next(call.tool for call in calls if call), describe)))

    def _refold(self) -> None:
        """The cursor stays on its row, or goes to the fold that hides it."""
        row = self._by_calls.entries[self._list.cursor].row if self._list.count else 0
        self._by_calls = ByCalls(self._aligned, self._unfolded)
        self.playhead.set_stops(self._by_calls.stops, stay_at_end=True)
        self.draw_now()
        self._list.show(self._list.count, self._by_calls.entry_holding(row))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        offered = {
            "task": len(self._runs.tasks) > 1,
            "run": self._runs.run_count > 1,
            "slide": len(self._runs.open) > MAX_COLUMNS,
            "fold": not self._is_by_time,
            "idle": self._is_by_time,
        }
        return offered.get(action, super().check_action(action, parameters))

    def action_why(self) -> None:
        if (comparison := self._comparison) and len(comparison.arms) > 1:
            self.app.push_screen(ReaderScreen(Document("Why", lambda _: describe_result(comparison))))

    def action_menus(self) -> None:
        if named := [(side.name, side.metrics_at(END)) for side in self._aligned.sides]:
            mask = app_of(self).masked
            self.app.push_screen(ReaderScreen(Document("Menus", lambda _: describe_menus(named, mask))))

    def action_difference(self, direction: int) -> None:
        self.jump(self._timeline.differences, direction, "difference")

    def action_biggest(self, direction: int) -> None:
        """A call's cost is known at the end of its run, so the playhead goes there."""
        if not (costliest := self._aligned.costliest):
            app_of(self).notify_info("The calls are the same in every arm. w shows where the tokens differ.")
            return
        rank = 0 if self._rank is None else (self._rank + direction) % len(costliest)
        self.playhead.is_playing = False
        self.playhead.seek(1)
        self._rank, self._drawn_position = rank, (self.playhead.position, len(self._timeline.entries))
        self.draw_now()
        self._list.centre_on(self._timeline.entry_of_row[costliest[rank]])

    def action_fold(self) -> None:
        folds = {entry.row for entry in self._by_calls.entries if entry.length > 1}
        if not (folds or self._unfolded):
            app_of(self).notify_info("There are no identical calls in a row to fold.")
            return
        self._unfolded = self._unfolded | folds if folds else set()
        self._refold()

    def action_align(self) -> None:
        if not all(side.session.timed for side in self._aligned.sides):
            app_of(self).notify_info(
                "A transcript here has no times, so the arms can only be aligned by calls."
            )
            return
        head = self.playhead
        share = head.step_number / max(1, head.last_step) if not head.is_at_end else 1.0
        self._is_by_time, head.skips_idle = not self._is_by_time, True
        head.set_stops(self._timeline.stops, stay_at_end=True)
        head.seek(share)
        self.refresh_bindings()
        self.draw_now()

    def action_task(self) -> None:
        def choose(task: str | None) -> None:
            if task is not None:
                self._runs.task, self._runs.run_index = task, 0
                self._load()

        self.app.push_screen(TaskPicker(self._runs.arms, self._runs.tasks, self._runs.task), choose)

    def action_run(self, direction: int) -> None:
        self._runs.run_index = (self._runs.run_index + direction) % self._runs.run_count
        self._load()

    def action_slide(self, direction: int) -> None:
        self._slid = (self._slid + direction) % (len(self._aligned.sides) - MAX_COLUMNS + 1)
        self.draw_now()

    def action_snapshot(self) -> None:
        for loader in self.loaders:
            loader.catch_up()
        save_comparison(app_of(self), compare(self._runs.current_arms()))

    def action_compare(self) -> None:
        self.post_message(self.WantsComparison(self._runs.current_arms()))


def _prepare(by_calls: ByCalls) -> ByTime:
    """Work out off the screen's thread what the keys need, so that they answer at once."""
    by_time = ByTime(by_calls.aligned)
    _ = by_calls.aligned.costliest, [(each.differences, each.failures) for each in (by_calls, by_time)]
    return by_time

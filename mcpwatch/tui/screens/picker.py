"""Choose a session, or mark several to set side by side. Figures are loaded only for the rows in view."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from mcpwatch.errors import UserError
from mcpwatch.history.columns import amount
from mcpwatch.history.query import words_by_file
from mcpwatch.metrics.session import Metrics, metrics_of
from mcpwatch.model import Session, State
from mcpwatch.report.notes import labels_of, project_of, words_of
from mcpwatch.sessions.discovery import SessionRef
from mcpwatch.text import date_and_time, number, percent, short_number
from mcpwatch.tui.base import Background, app_of, in_thread
from mcpwatch.tui.drawing import Cell, arm_mark
from mcpwatch.tui.indexing import Indexer
from mcpwatch.tui.modals.dialog import Dialog
from mcpwatch.tui.widgets.filter_line import FilterLine
from mcpwatch.tui.widgets.rows import Column, Rows

COLUMNS = (
    Column(" ", 1),
    Column("last active", 11),
    Column("project and first prompt", share=3),
    Column("client and servers", min_table_width=125),
    Column("session", 22, min_table_width=140),
    Column("cost", 7, right=True),
    Column("calls", 6, right=True),
    Column("call size", 9, right=True, min_table_width=90),
    Column("1st attempt", 12, right=True),
)


@dataclass(eq=False)
class _Choice:
    """A session in the list, with its figures once they are read."""

    ref: SessionRef
    metrics: Metrics | None = None


class PickerScreen(Dialog[SessionRef]):
    """The list of sessions: open one, or select several to compare."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,q,p", "close", "Close"),
        Binding("slash", "filter", "Filter"),
        Binding("space", "mark", "Select"),
        Binding("c", "arms(True)", "Compare"),
    ]

    def __init__(self, refs: Sequence[SessionRef]) -> None:
        super().__init__()
        self._all = self._choices = [_Choice(ref) for ref in refs]
        self._known: dict[tuple[str, str], str] = {}  # from the index: the words of each file's sessions
        self._indexer: Indexer | None = None
        self._is_indexing = False
        self._marked: list[_Choice] = []
        self._rows = Rows(COLUMNS, self._cells)
        self._filter = FilterLine(self._rows, "Words in the project, first prompt, client or id")
        self._loader = Background(self)
        self._loading: _Choice | None = None

    def compose(self) -> ComposeResult:
        self._rows.border_title, self._rows.empty = "Sessions", "No sessions yet."
        yield from (self._filter, self._rows)

    def on_mount(self) -> None:
        self._store = app_of(self).store.with_tokenizer()  # the loading thread's own
        self.watch(self._rows, "scroll_y", self._load_next, init=False)
        self._update()

    def on_resize(self) -> None:
        self.call_after_refresh(self._load_next)

    def on_unmount(self) -> None:
        if self._indexer:
            self._indexer.stop()

    def action_filter(self) -> None:
        self._filter.edit()
        if self._indexer is None:
            self._indexer, self._is_indexing = Indexer(app_of(self)), True
            self.run_worker(self._read_index(self._indexer))

    async def _read_index(self, indexer: Indexer) -> None:
        """The index knows the sessions that are not in view, so the filter need not load them all."""
        try:
            self._known = await in_thread(lambda: indexer.ask(words_by_file))
            self._update()
            if await indexer.update():
                self._known = await in_thread(lambda: indexer.ask(words_by_file))
        except (UserError, OSError) as error:
            app_of(self).notify_error(error)
        self._is_indexing = False
        self._update()

    def on_input_changed(self) -> None:
        self._rows.cursor = 0
        self._update()

    def _words(self, choice: _Choice) -> str:
        if choice.metrics:
            return words_of(choice.metrics.session)
        return self._known.get((str(choice.ref.key.path), choice.ref.key.part), "")

    def _update(self) -> None:
        self._choices = self._all
        if self._filter.value:
            self._choices = [each for each in self._all if self._filter.matches(self._words(each))]
            self._rows.empty = "Searching…" if self._is_indexing else "No session has these words."
        self._rows.border_title = "Sessions, still searching" if self._is_indexing else "Sessions"
        opens = "enter side by side · c compare" if len(self._marked) > 1 else "enter open"
        self._rows.border_subtitle = f"{opens} · space select · / filter · esc close"
        self._rows.show(len(self._choices))
        self._load_next()

    def _load_next(self) -> None:
        in_view = (self._choices[row] for row in self._rows.visible_rows)
        choice = next((each for each in (*self._marked, *in_view) if each.metrics is None), None)
        if choice and self._loading is None:
            self._loading = choice
            self._loader.run(
                lambda: [*map(metrics_of, self._store.loader(choice.ref).load())], self._on_loaded
            )

    def _on_loaded(self, found: list[Metrics]) -> None:
        choice, self._loading = self._loading, None
        if choice in self._all and choice:
            # Several refs may lead to one session, such as a transcript and its recordings.
            listed = {
                (*each.metrics.session.sources, each.metrics.session.id) for each in self._all if each.metrics
            }
            found = [each for each in found if (*each.session.sources, each.session.id) not in listed]
            found.sort(key=lambda each: -each.session.ended)
            place = self._all.index(choice)
            rest = [_Choice(choice.ref, metrics) for metrics in found[1:]]
            choice.metrics = found[0] if found else None
            self._all[place : place + 1] = [choice, *rest] if found else []
            self._marked = [each for each in self._marked if each in self._all]
        self._update()

    def _cells(self, row: int) -> Sequence[Cell]:
        choice = self._choices[row]
        mark = arm_mark(self._marked.index(choice)) if choice in self._marked else ""
        if choice.metrics is None:
            return mark, date_and_time(choice.ref.active)[5:], ("reading…", "muted"), *[""] * 6
        session, calls = choice.metrics.session, choice.metrics.stats
        servers = ", ".join(server.name for server in session.servers) or "transcript"
        state = {State.LIVE: ("● live ", "success"), State.INCOMPLETE: ("! ", "warning")}.get(
            session.state, ("", "")
        )
        names = " · ".join(filter(None, (labels_of(session, is_brief=True), project_of(session))))
        bill = choice.metrics.bill
        return (
            mark,
            date_and_time(session.ended)[5:],
            [state, (f"{names}  " if names else "", "accent"), (session.title or "", "")],
            (" · ".join(filter(None, (session.client, servers))), "muted"),
            (session.id, "muted"),
            amount(bill.total if bill else None),
            number(calls.calls),
            short_number(calls.tokens),
            percent(choice.metrics.first_attempt_success),
        )

    def action_mark(self) -> None:
        if self._choices:
            choice = self._choices[self._rows.cursor]
            if choice in self._marked:
                self._marked.remove(choice)
            else:
                self._marked.append(choice)
            self._rows.action_move(1)
            self._update()

    def on_rows_opened(self) -> None:
        if len(self._marked) > 1:
            self.action_arms(False)
            return
        choice = self._choices[self._rows.cursor]
        session = choice.metrics.session if choice.metrics and choice.ref.recordings else None
        self.action_close(replace(choice.ref, session_id=session.id) if session else choice.ref)

    def action_arms(self, as_table: bool) -> None:
        from mcpwatch.compare.arms import arms_of
        from mcpwatch.tui.screens.compare import CompareScreen
        from mcpwatch.tui.screens.side_by_side import SideBySideScreen

        sessions = [choice.metrics.session for choice in self._marked if choice.metrics]
        if len(sessions) < max(2, len(self._marked)):
            app_of(self).notify_info(
                "Still reading." if len(self._marked) > 1 else "Select two or more sessions with space."
            )
            return
        arms = arms_of(list(zip(_arm_names(sessions), sessions, strict=True)))
        if self.is_open:
            self.app.switch_screen(CompareScreen(arms) if as_table else SideBySideScreen(arms))


def _arm_names(sessions: list[Session]) -> list[str]:
    """Their labels, unless those would make them all one arm."""
    labels = Counter(session.labels.arm for session in sessions)
    return [(len(labels) > 1 and session.labels.arm) or session.id for session in sessions]

"""One session: the four panes, and a view under them. The live and replay screens build on this."""

import importlib
from collections.abc import Iterable
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.widget import Widget

from mcpwatch.metrics.session import BLOCK, Metrics, MetricsCache
from mcpwatch.model import END
from mcpwatch.report.bill import bill_gaps
from mcpwatch.report.notes import cautions, labels_of, project_of, tokenizer_of
from mcpwatch.sessions.discovery import SessionRef
from mcpwatch.sessions.loader import SessionLoader
from mcpwatch.text import counted, duration, money, one_line, percent, short_number
from mcpwatch.tui.base import app_of
from mcpwatch.tui.correcting import correction_dialog
from mcpwatch.tui.dialogs import mark_dialog, save_snapshot
from mcpwatch.tui.drawing import Cell, Line, Span, first_that_fits, gauge, spread, width_of
from mcpwatch.tui.live_bill import LiveBill
from mcpwatch.tui.screens.loading import LoadingScreen
from mcpwatch.tui.views.calls import CallsView
from mcpwatch.tui.views.view import View
from mcpwatch.tui.widgets.canvas import Canvas
from mcpwatch.tui.widgets.keys import Keys
from mcpwatch.tui.widgets.panes import Pane, Panes
from mcpwatch.tui.widgets.tabs import Tabs

VIEWS = ("Calls", "Tools", "Menu", "Wire", "Findings", "Context")
PANE_VIEWS = (("Menu", ""), ("Calls", ""), ("Calls", "status:retry"), ("Tools", ""))  # each with a filter
MAX_NOTES = 3
PREPARING_SECONDS = 5


def _cost_words(metrics: Metrics) -> list[Line]:
    """The running cost and MCP's share of it, from the longest way to say it to the shortest."""
    if (bill := metrics.bill) is None:
        choices = ["cost needs the agent's transcript", "cost needs a transcript", "cost unknown"]
        if metrics.session.has_transcript:
            choices = ["nothing billed yet"]
        return [[(f"{words} ", "muted")] for words in choices]
    share = percent(bill.mcp_share)
    mcp = (f"≥{share} for MCP " if bill.is_mcp_partial else f"~{share} for MCP ", "accent")
    tokens = f"{short_number(bill.total.tokens)} tokens"
    if bill.cost_source is None:
        return [
            [(f"{tokens} billed", "bold"), (" · ", "muted"), mcp],
            [(tokens, "bold"), (" · ", "muted"), mcp],
        ]
    source = " at list prices" if bill.cost_source == "list" else ""
    middles = (f"{source} · {tokens} · ", f"{source} · ", " · ")
    return [[(money(bill.total.cost), "bold"), (middle, "muted"), mcp] for middle in middles]


class SessionScreen(LoadingScreen):
    """The header, the panes and the views of one session."""

    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(str(index + 1), f"view({index})", title, show=False, tooltip=f"Show the {title} view")
            for index, title in enumerate(VIEWS)
        ),
        Binding("slash", "filter", "Filter", tooltip="Filter the calls"),
        Binding("s", "snapshot", "Snapshot", tooltip="Save the figures on screen as TOML"),
        Binding("M", "mark", "Mark", show=False, tooltip="Label this session: arm, task, run and verdict"),
        Binding("T", "tokenizer", "Tokenizer", show=False, tooltip="Count with the next tokenizer"),
    ]

    is_bill_live = False  # whether it may be a moment behind the calls

    def __init__(self, loader: SessionLoader | None) -> None:
        super().__init__()
        self.loader = loader
        self.ref: SessionRef | None = (
            None  # what the loader was opened on, if it may move on to a later session
        )
        self.metrics: Metrics | None = None
        self._cache = MetricsCache()
        self._live_bill = LiveBill(self, self.draw_soon)
        self._on_screen: object = None  # which session the views were made for
        self._views: dict[int, View] = {}
        self._chosen = 0
        self._header = Canvas(id="header", background="surface")
        self._notes = Canvas(id="notes")
        self._panes = Panes()
        self._tabs = Tabs(VIEWS)
        self._holder = Container(id="views")

    @property
    def loaders(self) -> list[SessionLoader]:
        return [self.loader] if self.loader else []

    @property
    def timestamp(self) -> float:
        return END

    def state(self) -> Span:
        raise NotImplementedError

    def under_header(self) -> Iterable[Widget]:
        return ()

    def notes(self) -> list[Cell]:
        found = cautions(self.metrics.session, self.timestamp) if self.metrics else []
        if self.metrics and self.metrics.bill:
            found += map(one_line, bill_gaps(self.metrics.bill))
        for path in self.loader.deleted if self.loader else ():
            found.insert(0, f"{path.name} was deleted while being recorded. Press s to save its figures.")
        return [(f" ! {note}", "warning") for note in found[:MAX_NOTES]]

    def compose(self) -> ComposeResult:
        yield self._header
        yield from self.under_header()
        yield from (self._notes, self._panes, self._tabs, self._holder)
        yield Keys()

    def follow(self, loader: SessionLoader) -> None:
        if self.loader:
            self.loader.close()
        self.loader, self.is_stale = loader, True

    def draw(self) -> None:
        session = self.loader.session if self.loader else None
        metrics = self._cache.at(session, self.timestamp) if session else None
        if (metrics is None and self.metrics) or not self._holder.is_attached:
            return
        if session and self.loader and (self.loader, self.loader.generation, session.id) != self._on_screen:
            self._on_screen = (self.loader, self.loader.generation, session.id)
            self._holder.remove_children()
            self._views.clear()
            self._live_bill = LiveBill(self, self.draw_soon)
            self.refresh_bindings()
        if metrics and self.is_bill_live:
            self._live_bill.supply(metrics)
        self.metrics = metrics
        self.set_class(metrics is None, "empty")
        self._header.show(lambda width, _: [self._header_line(width)])
        notes = self.notes()
        if self._notes.styles.height is None or self._notes.styles.height.value != len(notes):
            self._notes.styles.height = len(notes)
        self._notes.show(lambda _width, _height: notes)
        if metrics:
            self._panes.show(metrics)
            self._tabs.select(self._chosen)
            self._view(self._chosen, metrics).show(metrics)

    def _view(self, index: int, metrics: Metrics) -> View:
        if index not in self._views:
            # Imported only now, to keep the first paint quick.
            title = VIEWS[index]
            kind = getattr(importlib.import_module(f"mcpwatch.tui.views.{title.lower()}"), f"{title}View")
            view = self._views[index] = kind(metrics)
            view.display = index == self._chosen
            self._holder.mount(view)
        return self._views[index]

    def when_idle(self) -> None:
        """Get the other views ready ahead of their keys."""
        if self.metrics and len(self._views) < len(VIEWS) and self._holder.is_attached:
            self._view(next(index for index in range(len(VIEWS)) if index not in self._views), self.metrics)
        elif (
            self.metrics
            and len(self.metrics.calls) > BLOCK
            and self.seconds_since_drawn() < PREPARING_SECONDS
        ):
            self.metrics.prepare_one_tool()

    def _header_line(self, width: int) -> Line:
        app = app_of(self)
        name: Line = [(" mcpwatch ", "bold primary"), (" ", ""), self.state(), ("  ", "")]
        if self.metrics is None:
            return name
        session = self.metrics.session
        progress = self.loader.progress if self.loader else None
        right: Line = [("secrets shown  ", "bold error")] if app.reveals_secrets else []
        if progress is not None:
            right += [("reading ", "muted"), *gauge(progress, 10), (f" {progress:.0%}  ", "muted")]
        right += first_that_fits(width // 3 + 4, *_cost_words(self.metrics))
        servers = counted(len(session.servers), "server") if session.servers else "transcript only"
        seconds = session.seconds if self.timestamp == END else self.timestamp - session.started
        length = duration(seconds) if session.timed or self.timestamp == END else ""
        brief = (labels_of(session), session.client, project_of(session))
        choices = [
            (*brief, session.model, servers, length, session.id, f"tokenizer {tokenizer_of(session)}"),
            (*brief, session.model, servers, length, f"tokenizer {tokenizer_of(session)}"),
            (*brief, session.model, servers, length),
            (*brief, servers, length),
            (*brief, length),
            brief,
            brief[:2],
            (labels_of(session) or session.client,),
            (f"arm {session.labels.arm}" if session.labels.arm else session.client,),
        ]
        room = width - width_of(name) - width_of(right) - 1
        words = first_that_fits(room, *(" · ".join(filter(None, choice)) for choice in choices))
        return spread([*name, *words], right, width)

    def action_view(self, index: int) -> None:
        if self.metrics is None:
            return
        self._chosen = index
        for position, view in self._views.items():
            view.display = position == index
        if index in self._views:
            self._views[index].rows.focus()
        self.draw_now()

    def on_tabs_chosen(self, event: Tabs.Chosen) -> None:
        self.action_view(event.index)

    def on_pane_clicked(self, event: Pane.Clicked) -> None:
        view, filter = PANE_VIEWS[event.index]
        self.action_view(VIEWS.index(view))
        if view == "Calls":
            self.on_view_wants_calls(View.WantsCalls(filter))

    def _calls_view(self) -> CallsView | None:
        self.action_view(0)
        view = self._views.get(0)
        return view if isinstance(view, CallsView) else None

    def on_view_wants_calls(self, event: View.WantsCalls) -> None:
        if calls := self._calls_view():
            self.call_after_refresh(calls.filter_by, event.filter)

    def action_filter(self) -> None:
        if calls := self._calls_view():
            calls.edit_filter()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        needs_session = action in ("view", "filter", "snapshot", "mark", "tokenizer", "replay")
        if action == "tokenizer" and self.metrics and self.metrics.session.is_counterfactual:
            return False  # it may be repriced, and its files would give the original
        return self.metrics is not None if needs_session else super().check_action(action, parameters)

    def action_snapshot(self) -> None:
        if self.metrics and self.loader:
            self.loader.catch_up()
            self.draw_now()
            save_snapshot(
                app_of(self), [(None, self._cache.at(self.metrics.session, self.metrics.timestamp))]
            )

    def action_mark(self) -> None:
        if self.metrics:
            self.app.push_screen(mark_dialog(app_of(self), self.metrics.session), self._show_labels)

    def on_calls_view_wants_correction(self, event: CallsView.WantsCorrection) -> None:
        if self.metrics is None:
            return
        app, session = app_of(self), self.metrics.session
        if session.is_counterfactual:
            app.notify_info("No agent made these calls, so there is nothing to correct.")
        else:
            app.push_screen(correction_dialog(app, session, session.calls[event.call.n]), self._show_labels)

    def _show_labels(self, _: object) -> None:
        if self.loader:
            self.loader.reload_labels()
        self.draw_now()

    def action_tokenizer(self) -> None:
        app = app_of(self)
        if self.metrics and not self.metrics.session.files_exist:
            app.notify_info("This session's files are gone, so it cannot be counted again.")
        elif self.metrics:
            app.use_next_tokenizer()
            self.follow(app.store.loader(self.ref or app.store.ref_of(self.metrics.session)))

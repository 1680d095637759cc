"""The app: themes, the command palette, and the keys that work everywhere."""

import sys
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from rich.text import Text
from textual import events
from textual.app import SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.theme import BUILTIN_THEMES, ThemeProvider
from textual.worker import WorkerFailed

from mcpwatch.config import config_path
from mcpwatch.errors import UserError
from mcpwatch.redact.text import mask
from mcpwatch.sessions.store import SessionStore
from mcpwatch.sessions.watcher import SessionWatcher
from mcpwatch.text import printable
from mcpwatch.tui.base import BaseApp
from mcpwatch.tui.dialogs import window_dialog
from mcpwatch.tui.document import Document
from mcpwatch.tui.help import help_blocks
from mcpwatch.tui.modals.palette import Palette
from mcpwatch.tui.modals.reader import ReaderScreen
from mcpwatch.tui.screens.live import LiveScreen
from mcpwatch.tui.themes import load_themes

if TYPE_CHECKING:
    from mcpwatch.tui.screens.side_by_side import SideBySideScreen


class McpWatchApp(BaseApp):
    """The terminal app, which opens on the screen that it is given."""

    TITLE = "mcpwatch"
    CSS_PATH = "app.tcss"
    AUTO_FOCUS = "Rows, ReaderScreen Page, FormScreen Input"
    HORIZONTAL_BREAKPOINTS = [(0, "narrow"), (120, "wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "tiny"), (21, "short"), (36, "tall")]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding(
            "v", "reveal", "Reveal", show=False, tooltip="Reveal values that look like secrets, or mask them"
        ),
        Binding("question_mark", "help", "Help", tooltip="Show the keys and the terms"),
        Binding("q", "quit", "Quit", tooltip="Quit; recording goes on"),
        Binding("ctrl+c,ctrl+q", "quit", "Quit", show=False, system=True, priority=True),
    ]

    def __init__(self, store: SessionStore, first_screen: Callable[[], Screen[None]]) -> None:
        super().__init__()
        store.counter()  # a tokenizer that cannot be had is reported before the screen is taken over
        self.store = store
        self.animation_level = "none"
        self._first_screen = first_screen
        self.color_themes, self._problems = load_themes()
        wanted = store.config.theme.strip().lower()
        if wanted not in self.color_themes:
            self._problems.append(
                f"{config_path()}: there is no theme {wanted}; choose from {', '.join(self.color_themes)}."
            )
        for color_theme in self.color_themes.values():
            self.register_theme(color_theme.for_textual())
        self.theme = wanted if wanted in self.color_themes else "dark"
        for name in BUILTIN_THEMES.keys() - self.color_themes.keys():
            self.unregister_theme(name)

    def on_mount(self) -> None:
        self.push_screen(self._first_screen())
        self.watch(self, "theme", partial(self.remember, "theme"), init=False)
        for problem in (*self._problems, *self.store.catalog.problems.values()):
            self.notify_error(problem)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key):
            self.last_key_time = time.monotonic()
        await super().on_event(event)

    def _handle_exception(self, error: Exception) -> None:
        """Textual's own report prints local variables, and so payloads with their secrets."""
        super()._handle_exception(error)
        cause = error.error if isinstance(error, WorkerFailed) else error
        self._exit_renderables[:] = [Text(printable(mask("".join(traceback.format_exception(cause)))))]

    def _described_keys(self, screen: Screen[object]) -> Iterator[tuple[str, Binding, Callable[[], object]]]:
        seen = set()
        for node, binding, enabled, _ in screen.active_bindings.values():
            if (
                enabled
                and binding.tooltip
                and not binding.system
                and binding.action != "command_palette"
                and binding.tooltip not in seen
            ):
                seen.add(binding.tooltip)
                yield self.get_key_display(binding), binding, partial(self.run_action, binding.action, node)

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        yield SystemCommand("Theme", "Change the colours", self.action_change_theme)
        yield SystemCommand("Context window", "Set the size of the model's context window", self._ask_window)
        for key, binding, run in self._described_keys(screen):
            yield SystemCommand(f"{binding.description} ({key})", binding.tooltip, run)

    def action_command_palette(self) -> None:
        if not Palette.is_open(self.app):
            self.push_screen(Palette(id="--command-palette"))

    def search_themes(self) -> None:
        self.push_screen(Palette(providers=[ThemeProvider], placeholder="Search for themes…"))

    def _ask_window(self) -> None:
        self.push_screen(window_dialog(self))

    def action_help(self) -> None:
        blocks = help_blocks(
            [(key, binding) for key, binding, _ in self._described_keys(self.screen)],
            getattr(self.screen, "TERMS", None),
        )
        self.push_screen(ReaderScreen(Document("Help", lambda _: blocks)))

    def action_history(self) -> None:
        from mcpwatch.tui.screens.history import HistoryScreen

        self._switch_to(HistoryScreen, HistoryScreen)

    def action_monitor(self) -> None:
        self.store.catalog.refresh()
        self._switch_to(LiveScreen, lambda: LiveScreen(SessionWatcher(self.store)))

    def on_side_by_side_screen_wants_comparison(self, message: "SideBySideScreen.WantsComparison") -> None:
        from mcpwatch.tui.screens.compare import CompareScreen

        self._switch_to(CompareScreen, lambda: CompareScreen(message.arms))

    def _switch_to(self, kind: type, make: Callable[[], Screen[None]]) -> None:
        """Back to the screen below if it is of that kind, so that going to and fro piles none up."""
        if isinstance(self.screen_stack[-2], kind):
            self.pop_screen()
        elif not isinstance(self.screen, kind):
            self.push_screen(make())

    def action_reveal(self) -> None:
        self.reveals_secrets = not self.reveals_secrets


def monitor(store: SessionStore, paths: Sequence[str] = (), demo: bool = False) -> McpWatchApp:
    watcher = SessionWatcher(store, paths, recordings_only=demo)
    return McpWatchApp(store, lambda: LiveScreen(watcher, demo))


def history(store: SessionStore) -> McpWatchApp:
    from mcpwatch.tui.screens.history import HistoryScreen

    return McpWatchApp(store, HistoryScreen)


def run_app(app: McpWatchApp) -> None:
    # So that a working thread holds a key up for less than the usual 5 ms at a time.
    sys.setswitchinterval(0.0005)
    app.run()
    if app.return_code:
        raise UserError("The app stopped on the error above. Recording was not affected.")


def run_monitor(store: SessionStore, paths: Sequence[str] = (), demo: bool = False) -> None:
    run_app(monitor(store, paths, demo))

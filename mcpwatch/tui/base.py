"""What every widget can ask of the app, and a way to work off the screen's thread."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, ClassVar, TypeVar, cast

from textual.app import App
from textual.binding import Binding, BindingType
from textual.dom import DOMNode
from textual.reactive import var
from textual.screen import Screen

from mcpwatch.config import TOKENIZERS, save_setting
from mcpwatch.errors import UserError
from mcpwatch.redact.text import mask
from mcpwatch.sessions.store import SessionStore
from mcpwatch.tokens import claude
from mcpwatch.tui.themes import ColorTheme

Result = TypeVar("Result")


class BaseApp(App[None]):
    """The app as its widgets see it: the sessions, the theme, masking and notifications."""

    store: SessionStore
    color_themes: dict[str, ColorTheme]
    reveals_secrets = var(False)
    last_key_time = 0.0

    @property
    def color_theme(self) -> ColorTheme:
        return self.color_themes.get(self.theme) or self.color_themes["dark"]

    def masked(self, text: str) -> str:
        return text if self.reveals_secrets else mask(text, objects=True)

    def remember(self, setting: str, value: str) -> None:
        try:
            save_setting(setting, value)
        except UserError as error:
            self.notify_error(error)

    def use_next_tokenizer(self) -> None:
        names = [name for name in TOKENIZERS if name != "claude" or claude.is_available()]
        name = names[(names.index(self.store.tokenizer) + 1) % len(names)]
        self.store = self.store.with_tokenizer(name)
        self.remember("tokenizer", name)
        self.notify_info(f"Counting with {name}, here and in reports.")

    def notify_info(self, message: str) -> None:
        self.notify(message, markup=False, timeout=4)

    def notify_error(self, problem: object) -> None:
        self.notify(str(problem), markup=False, severity="error", timeout=10)


def app_of(node: DOMNode) -> BaseApp:
    return cast(BaseApp, node.app)


class BackScreen(Screen[None]):
    """A screen that escape leaves, unless it is the first."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "back", "Back", tooltip="Go back")]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return action != "back" or self not in self.app.screen_stack[:2]

    def action_back(self) -> None:
        if self.app.screen is self:
            self.app.pop_screen()


async def in_thread(work: Callable[[], Result]) -> Result:
    """The thread is a daemon, so quitting never waits for it."""
    future: Future[Result] = Future()

    def run() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)


class Background:
    """Runs one job at a time in a thread. Of the jobs asked for meanwhile, only the last is run."""

    def __init__(self, owner: DOMNode, rest: float = 0.0) -> None:
        """After each job it rests for `rest` times as long as the job took."""
        self._owner = owner
        self._rest = rest
        self._next: tuple[Callable[[], Any], Callable[[Any], object]] | None = None
        self._is_working = False

    def run(self, work: Callable[[], Result], then: Callable[[Result], object]) -> None:
        self._next = (work, then)
        if not self._is_working:
            self._is_working = True
            self._owner.run_worker(self._work)  # type: ignore[arg-type]

    async def _work(self) -> None:
        while self._next:
            (work, then), self._next = self._next, None
            started = time.monotonic()
            try:
                then(await in_thread(work))
            except UserError as error:
                app_of(self._owner).notify_error(error)
            await asyncio.sleep((time.monotonic() - started) * self._rest)
        self._is_working = False

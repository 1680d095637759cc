"""A screen that reads a little and draws a little, in turn, so that keys are answered whatever is coming in."""

import asyncio
import time

from mcpwatch.errors import UserError
from mcpwatch.sessions.loader import SessionLoader
from mcpwatch.tui.base import BackScreen, app_of

IDLE_PAUSE = 0.05
BUSY_PAUSE = 0.002
SLICE = 0.012  # seconds of reading between chances to answer a key
KEY_GRACE = 0.03  # no reading for this long after a key
SOONEST_REDRAW = 0.03
SLOWEST_REDRAW = 0.25  # for clocks that tick, and when loading starts
LOADING_REDRAW = 1.0  # what that slows to, since drawing takes time from reading


class LoadingScreen(BackScreen):
    """Advances its loaders between keys, and draws when one of them has a new snapshot."""

    def __init__(self) -> None:
        super().__init__()
        self.is_stale = True
        self._drawn_at = 0.0
        self._draw_cost = 0.0

    @property
    def loaders(self) -> list[SessionLoader]:
        raise NotImplementedError

    def tick(self, seconds: float, changed: bool) -> None:
        """Called between slices, with the time since the last call. It may set `is_stale`."""

    def when_idle(self) -> None:
        """Called when there is nothing to read or draw, and no key was pressed lately."""

    def draw(self) -> None:
        raise NotImplementedError

    def on_mount(self) -> None:
        self.run_worker(self._run_loaders)  # type: ignore[arg-type]
        self.watch(self.app, "reveals_secrets", self.draw_now, init=False)

    def on_screen_resume(self) -> None:
        self.is_stale = True

    def on_unmount(self) -> None:
        for loader in self.loaders:
            loader.close()

    def draw_soon(self) -> None:
        self.is_stale = True

    def draw_now(self) -> None:
        started = time.monotonic()
        self.is_stale = False
        self.draw()
        self._drawn_at = time.monotonic()
        self._draw_cost = self._drawn_at - started

    def seconds_since_drawn(self) -> float:
        return time.monotonic() - self._drawn_at

    async def _run_loaders(self) -> None:
        app = app_of(self)
        last = caught_up_at = time.monotonic()
        while True:
            changed = False
            try:
                if time.monotonic() - app.last_key_time > KEY_GRACE or not self._is_loading:
                    changed = any([loader.advance(SLICE) for loader in self.loaders])  # noqa: C419
                self.is_stale |= changed
                now = time.monotonic()
                self.tick(now - last, changed)
                last = now
            except (UserError, OSError) as error:
                app.notify_error(error)
            if self._is_loading:
                wait = min(LOADING_REDRAW, max(SLOWEST_REDRAW, (last - caught_up_at) / 3))
            else:
                caught_up_at, wait = last, min(SLOWEST_REDRAW, SOONEST_REDRAW + 4 * self._draw_cost)
            if self.is_stale and self.is_current and self.seconds_since_drawn() >= wait:
                self.draw_now()
            is_busy = any(loader.is_busy for loader in self.loaders)
            if (
                not is_busy
                and min(self.seconds_since_drawn(), time.monotonic() - app.last_key_time) > SLOWEST_REDRAW
            ):
                self.when_idle()
            await asyncio.sleep(
                BUSY_PAUSE
                if is_busy
                else SOONEST_REDRAW / 2
                if self.is_stale and self.is_current
                else IDLE_PAUSE
            )

    @property
    def _is_loading(self) -> bool:
        return any(loader.progress is not None for loader in self.loaders)

"""Drive the app with Pilot, and read what it drew."""

import asyncio
import re
import time
from contextlib import asynccontextmanager

from mcpwatch.sessions.store import SessionStore
from mcpwatch.tui.app import history, monitor
from mcpwatch.tui.opening import player


class Screen:
    def __init__(self, pilot):
        self.pilot, self.app = pilot, pilot.app

    @property
    def lines(self):
        return [strip.text for strip in self.app.screen._compositor.render_strips()]

    @property
    def text(self):
        return "\n".join(self.lines)

    async def until(self, condition, what):
        deadline = time.monotonic() + 20
        while not condition():
            assert time.monotonic() < deadline, f"{what}:\n{self.text}"
            await asyncio.sleep(0.02)

    async def shows(self, *patterns):
        for pattern in patterns:
            await self.until(lambda pattern=pattern: re.search(pattern, self.text), f"no {pattern!r}")

    async def lacks(self, pattern):
        await self.until(lambda: not re.search(pattern, self.text), f"still {pattern!r}")

    async def press(self, *keys):
        await self.pilot.press(*keys)

    async def type(self, text):
        self.app.focused.value = text
        await self.press("enter")

    async def click(self, words, **options):
        await self.shows(re.escape(words))
        row = next(row for row, line in enumerate(self.lines) if words in line)
        await self.pilot.click(offset=(self.lines[row].index(words), row), **options)


@asynccontextmanager
async def _running(app, size):
    async with app.run_test(size=size, notifications=True) as pilot:
        yield Screen(pilot)


def watching(*paths, size=(170, 40), **options):
    return _running(monitor(SessionStore(claude_menus=True), [*map(str, paths)], **options), size)


def in_history(size=(170, 40)):
    return _running(history(SessionStore(claude_menus=True)), size)


def replaying(*specs, size=(170, 40)):
    return _running(player(SessionStore(), [*map(str, specs)]), size)

"""Neither the bill nor the price list may hold the monitor up, and both must arrive."""

import json
import threading
import time

import pytest

from mcpwatch.metrics import prices
from mcpwatch.tui import live_bill
from tests.support.screens import watching
from tests.support.transcripts import ClaudeCodeChat

pytestmark = pytest.mark.anyio


def held_back(monkeypatch, module, name):
    """The function waits until the event that is returned is set."""
    release, function = threading.Event(), getattr(module, name)

    def waiting(*arguments):
        assert threading.current_thread() is not threading.main_thread() or release.is_set()
        release.wait(30)
        return function(*arguments)

    monkeypatch.setattr(module, name, waiting)
    return release


async def test_a_call_is_listed_before_a_long_sessions_bill_and_a_snapshot_is_exact(
    home, monkeypatch, tmp_path
):
    monkeypatch.setattr(live_bill, "MOST_REQUESTS_AT_ONCE", 0)
    monkeypatch.chdir(tmp_path)
    release = held_back(monkeypatch, live_bill, "_worked_out")
    chat = ClaudeCodeChat(start=time.time() - 10).call("db", "first", {}, "a row")
    path, written = chat.save(home), len(chat.rows)
    async with watching(path, size=(200, 50)) as screen:
        await screen.shows(r"1\.2k tokens")  # 11 + 1,000 + 200 + 31
        with path.open("a") as file:
            file.writelines(
                json.dumps(row) + "\n" for row in chat.call("db", "second", {}, "ok").rows[written:]
            )
        await screen.shows(r"second.*✓ ok", r"1\.2k tokens")
        await screen.press("s")
        await screen.until(lambda: list(tmp_path.glob("*.toml")), "no snapshot")
        assert "= 3486" in next(tmp_path.glob("*.toml")).read_text()  # with 12 + 2,000 + 200 + 32
        release.set()
        await screen.shows(r"3\.5k tokens")


async def test_prices_are_looked_up_off_the_screens_thread(home, monkeypatch):
    prices._looking_up.cache_clear()
    release = held_back(monkeypatch, prices, "_look_up")
    path = ClaudeCodeChat().call("db", "query", {}, "a row").finish().save(home)
    async with watching(path) as screen:
        await screen.until(lambda: prices._looking_up.cache_info().currsize, "no look-up")
        await screen.press("question_mark", "escape")
        release.set()
        await screen.shows(r"\$0\.\d+")

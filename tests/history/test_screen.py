"""The History screen, the way to it, and finding a session."""

import re
import sys
import time
import tomllib

import pytest

from tests.support.command import MCPWATCH
from tests.support.history import DAY, billed, shop_chat
from tests.support.screens import in_history, watching
from tests.support.terminal import Terminal
from tests.support.traffic import tool
from tests.support.transcripts import ClaudeCodeChat

pytestmark = pytest.mark.anyio


@pytest.fixture
def week(home):
    now = time.time()
    return [
        shop_chat("shop-1", now - 2 * DAY, prompt="Fix the [bold]refund totals").save(home),
        shop_chat("blog-1", now - 3 * DAY, "/code/blog", "Draft a post").save(home),
        shop_chat("old-1", now - 50 * DAY, "/code/attic").save(home),
    ]


@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
async def test_enter_goes_from_server_to_call_and_escape_comes_back(week, size):
    async with in_history(size) as screen:
        await screen.shows(rf"\${2 * billed(6) / 1000:.2f}", r"db .* 6 +50% +2 of 2", r"idle .* 0 of 2")
        await screen.press("enter")
        await screen.shows("db › By tool", r"▌query .* 4 +0%")
        await screen.press("enter")
        await screen.shows("db › query › By session", r"shop +Fix the \[bold\]refund", "blog +Draft a post")
        await screen.press("enter")
        await screen.shows("2 of 3")
        await screen.press("home", "enter")
        await screen.shows("no such table: order", "esc close")
        for title in ("2 of 3", "By session", "By tool", "By server"):
            await screen.press("escape")
            await screen.shows(title)


async def test_group_period_filter_sort_and_snapshot(week, tmp_path):
    async with in_history() as screen:
        await screen.shows("2 sessions")
        await screen.press("P", "end", "enter")
        await screen.shows("all time · 3 sessions")
        await screen.press("g", "down", "down", "enter")
        await screen.shows("By project", "▌attic")
        await screen.click("project  ")
        await screen.shows("▌shop")
        await screen.press("slash", "b", "l", "enter")
        await screen.shows("▌blog", "1 project ")
        await screen.press("escape", "s")
        await screen.shows("3 projects", "Saved")
    (saved,) = tmp_path.glob("mcpwatch-*.toml")
    assert tomllib.loads(saved.read_text())["history"]["total"]["tokens"] == 3 * billed(6)


async def test_a_session_whose_files_are_gone_says_so(week, history):
    history()
    week[0].unlink()
    async with in_history() as screen:
        await screen.shows("By server")
        await screen.press("g", "end", "enter", "slash", *"refund", "enter")
        await screen.shows("▌.*∅ Fix the")
        await screen.press("enter")
        await screen.shows("files are gone")


async def test_an_agent_that_starts_is_shown_and_can_be_opened(week, home):
    async with in_history() as screen:
        await screen.shows("No agent is running", "2 sessions")
        ClaudeCodeChat("now-1", "/code/till", time.time() - 20).call("db", "count", {}, "7").save(home)
        await screen.shows(
            rf"● till +Count the orders\. +\${billed(1) / 1000:.2f} +1st attempt 100%", "3 sessions"
        )
        await screen.click("till")
        await screen.press("enter")
        await screen.shows("● live", "db.count|count ")


async def test_a_change_of_menu_is_marked_and_explained(home):
    for age, size in ((5, 200), (2, 40)):
        chat = ClaudeCodeChat(f"chat-{age}", start=time.time() - age * DAY).load("db", [tool("query", size)])
        chat.call("db", "query", {}, "a row", error=age == 5).finish().save(home)
    async with in_history() as screen:
        await screen.shows("─▲─", "▲ db: 1 tool changed")
        await screen.press("c")
        await screen.shows("query: shorter", "0% → 100%", "observation, not an experiment")


async def test_one_key_goes_between_the_monitor_and_history(week):
    async with watching() as screen:
        for _ in range(2):
            await screen.shows("1 Calls")
            await screen.press("h")
            await screen.shows("By server")
            await screen.press("h")
        await screen.shows("1 Calls")
        assert len(screen.app.screen_stack) == 2


async def test_the_picker_finds_a_session_that_is_out_of_view(week, home):
    for number in range(30):
        shop_chat(f"later-{number}", time.time() - DAY + 60 * number).save(home)
    async with watching(size=(100, 24)) as screen:
        await screen.shows("1 Calls")
        await screen.press("p")
        await screen.shows(rf"shop +Count the orders\..*\${billed(6) / 1000:.2f}")
        await screen.press("slash", *"draft", "enter")
        await screen.shows("▌.*blog +Draft a post")
        await screen.lacks("Count the orders")
        await screen.press("enter")
        await screen.shows("mcpwatch .* blog")


@pytest.mark.skipif(sys.platform == "win32", reason="it needs a pseudo-terminal")
def test_with_no_command_it_opens_history_unless_an_agent_is_running(week, home):
    with Terminal(MCPWATCH) as terminal:
        terminal.wait_for("0 of 2")
        assert terminal.quit() == 0
    with Terminal(MCPWATCH, "watch") as terminal:
        terminal.wait_for("Calls")
    ClaudeCodeChat("now-1", "/code/till", time.time() - 20).call("db", "count", {}, "7").save(home)
    with Terminal(MCPWATCH) as terminal:
        terminal.wait_for("● live")


def test_sessions_are_recognisable_and_can_be_filtered(week, mcpwatch):
    listed = mcpwatch("sessions", "--filter", "POST blog").stdout
    assert re.search(rf"blog-1 .* blog · Draft a post .* \${billed(6) / 1000:.2f}", listed)
    assert "shop-1" not in listed
    assert "Draft" not in mcpwatch("sessions", "--json").stdout

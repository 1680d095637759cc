from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpwatch.tui.filters import FIELDS, FilterError, parse_filter
from tests.support.screens import replaying
from tests.support.traffic import Traffic, run, tool

pytestmark = pytest.mark.anyio


async def test_stepping_shows_each_moment_and_a_later_retry_does_not_leak_back(data):
    traffic = Traffic([tool("search")]).call("search", {"text": "refund policy"}, "No results found")
    async with replaying(traffic.call("search", {"text": "refund"}, "A ticket").save(data)) as screen:
        await screen.shows(
            "step 5 of 5", "1 (retry )?to correct a call", "0% · 0 of 1 first attempts worked", "↻ retried"
        )
        await screen.press("<")
        await screen.shows("step 0 of 5", "— tokens listed", "No tool calls yet")
        await screen.press("right", "right")
        await screen.shows(r"\d+ (tokens )?listed", "… running")
        assert "No results found" not in screen.text
        await screen.press("right")
        await screen.shows(
            "100% · 1 of 1 first attempts worked",
            "0 (retries )?to correct a call",
            "0 tokens wasted",
            "✓ ok",
            "No results found",
        )
        await screen.press("n")
        await screen.shows("step 4 of 5", "1 (retry )?to correct a call", "↻ retried")
        await screen.press("left")
        await screen.shows("0 (retries )?to correct a call")
        await screen.pilot.click("#transport", offset=(9, 0))
        await screen.shows("step 0 of 5")


async def test_playing_skips_idle_gaps_unless_told_not_to(data):
    traffic = Traffic().call("first", {})
    traffic.time += 3600
    async with replaying(traffic.call("second", {}).save(data)) as screen:
        await screen.press("+", "+")
        await screen.shows("4x", "db.second", "‖")
        await screen.press("i", "space")
        await screen.lacks("db.second")
        await screen.shows("real time", "▶", "db.first.*ok")
        await screen.pilot.pause(0.6)
        assert "db.second" not in screen.text


async def test_a_snapshot_opens_as_a_comparison_whose_rows_open_their_runs(study, tmp_path):
    run("snapshot", study, "-o", "saved.toml")
    async with replaying("saved.toml") as screen:
        await screen.shows(r"Runs passed\s+unclear")
        await screen.press("2")
        await screen.shows(r"Runs passed\s+100%\s+100%")
        await screen.press("3")
        await screen.click("triage ", times=2)
        await screen.shows("side by side", "triage_new_1")
        await screen.press("escape", "5", "enter")
        await screen.shows("↺ replay")
    [path.unlink() for path in study.glob("recordings/*")]
    async with replaying("saved.toml") as screen:
        await screen.shows("Runs passed")
        await screen.press("5")
        await screen.shows("files (are )?gone")


async def test_the_comparison_opens_on_its_sentence(data):
    for arm in ("base", "new"):
        for number in "1234":
            Traffic([tool("query")], arm=arm, run=number, verdict="pass").call("query", {}).save(data)
    async with replaying(data) as screen:
        await screen.shows("side by side")
        await screen.press("c")
        await screen.shows("new used the same MCP tokens per completed task as base")
        await screen.press("s")
        await screen.shows("Saved")
    (saved,) = Path().glob("*.toml")
    assert "[arms.answers.cost]" in saved.read_text()


@given(
    st.lists(
        st.text(max_size=6) | st.sampled_from([*(f"{key}:" for key in FIELDS), '"', "-", " ", ">", "1k"])
    )
)
def test_any_filter_is_understood_or_refused_with_a_position(parts):
    try:
        parsed = parse_filter("".join(parts))
    except FilterError as error:
        assert " at " in str(error)
    else:
        assert all(text for text, _ in parsed.texts)

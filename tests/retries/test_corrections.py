import json

import pytest

from tests.support.reports import column, report
from tests.support.screens import watching
from tests.support.traffic import Traffic, run, tool
from tests.support.transcripts import ClaudeCodeChat

pytestmark = pytest.mark.anyio
CALLS = [
    ("charge", {"card": 1}, "DECLINED"),
    ("charge", {"card": 1}, "paid"),
    ("query", {"table": "user"}, "Error: no such table: user"),
    ("query", {"table": "users"}, "3 rows"),
    ("export", {"table": "users"}, "saved"),
]


@pytest.fixture(params=["recording", "transcript"])
def path(request, data, home):
    traffic, chat = Traffic([tool("query")]), ClaudeCodeChat()
    for name, arguments, text in CALLS:
        traffic.call(name, arguments, text)
        chat.call("db", name, arguments, text)
    return traffic.save(data) if request.param == "recording" else chat.finish().save(home)


async def correct(screen, n, outcome="", retry_of=""):
    await screen.press("home", *["down"] * n, "E")
    await screen.shows(f"Correct #{n} ")
    await screen.press("backspace", *outcome, "down", "backspace", *retry_of, "enter")


async def test_a_corrected_outcome_reaches_every_figure_and_can_be_undone(path):
    assert report(path)["first_attempt_success"] == 3 / 4
    async with watching(path) as screen:
        await screen.shows("75%")
        await correct(screen, 0, "error")
        await screen.shows("33%", "corrected by you")
        session = report(path)
        assert (session["first_attempt_success"], session["failed"]) == (pytest.approx(1 / 3), 2)
        assert column(session, "retry_of") == [None, 0, None, 2, None]
        assert column(session, "outcome_basis") == ["user", None, "wording", None, None]
        assert (
            json.loads(run("export", path, "--format", "jsonl").stdout.splitlines()[0])["outcome"] == "error"
        )
        await correct(screen, 0)
        await screen.shows("75%")
    assert report(path)["first_attempt_success"] == 3 / 4


async def test_a_failure_corrected_to_ok_loses_its_retry(path):
    async with watching(path) as screen:
        await screen.shows("75%")
        await correct(screen, 2, "ok")
        await screen.shows("100%")
    assert report(path)["retries"]["corrective"] == 0


async def test_links_are_corrected_and_kept_beside_the_labels(path):
    run("mark", path, "--arm", "old")
    async with watching(path) as screen:
        await screen.shows("75%")
        await correct(screen, 3, retry_of="none")
        await screen.shows("not a retry", "80%")
        await correct(screen, 4, retry_of="3")
        await screen.shows("retry to correct #3: you marked it so", "50%")
    run("mark", path, "--pass")
    session = report(path)
    assert column(session, "retry_of") == [None, None, None, None, 3]
    assert (session["labels"]["arm"], session["labels"]["verdict"]) == ("old", "pass")


@pytest.mark.parametrize(
    ("outcome", "retry_of", "problem"),
    [
        ("o", "", "The outcome is ok"),
        ("", "4", "number below 1"),
        ("", "x", "an earlier call's number, or none"),
    ],
)
async def test_a_wrong_correction_is_explained(data, outcome, retry_of, problem):
    path = Traffic().call("a", {}).call("b", {}).save(data)
    async with watching(path) as screen:
        await screen.shows("100%")
        await correct(screen, 1, outcome, retry_of)
        await screen.until(
            lambda: problem in str(screen.pilot.app.screen.query_one(".problem").content), problem
        )
    assert not list(data.rglob("*.labels.json"))


async def test_a_retry_shows_the_earlier_error_and_whether_it_is_only_likely(data):
    traffic = (
        Traffic().call("query", {"table": "user"}, "Error: no such table").call("query", {"table": "users"})
    )
    traffic.call("find", {"query": "red teapot lid"}, "No results found").call("find", {"query": "teapot"})
    async with watching(traffic.save(data)) as screen:
        await screen.shows("Probably a retry to correct #2", "#2 got: No results found", r"✓ retry\?")
        await screen.press("up", "up")
        await screen.shows("A retry to correct #0", "#0 got: Error: no such table")
        await screen.press("up")
        await screen.shows("judged by the result's wording")

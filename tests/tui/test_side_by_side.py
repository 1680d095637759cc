"""Request n of a made-up chat uses 240 + 1,002 n tokens, so 2, 3 and 4 requests make 3,486, 6,732 and 10,980."""

import re
import sys
import tomllib
from pathlib import Path

import pytest

from mcpwatch.charts import STROKES, Series, line_chart
from tests.support import workloads
from tests.support.command import MCPWATCH
from tests.support.runs import recording, words
from tests.support.screens import replaying
from tests.support.terminal import Terminal
from tests.support.traffic import Traffic, tool
from tests.support.transcripts import ClaudeCodeChat
from tests.tui.test_monitor import HAND_SERVER, send, teed

pytestmark = pytest.mark.anyio


@pytest.fixture
def lean():
    traffic = Traffic([tool("query", 10), tool("search", 20), tool("fresh")], server="db")
    return traffic.call("search", {"text": "refund"}, "Ticket about a Zebra").call(
        "query", {"table": "users"}, '{"rows": 3}'
    )


@pytest.fixture
def billed(tmp_path):
    """The new arm's result is far larger, but it needs two requests where the old needs four."""
    old = ClaudeCodeChat("old").call("db", "search", {"text": "crash"}, "Error: too many results", error=True)
    old.builtin("Bash", {"command": "jq . saved.json"}, "3").builtin(
        "Bash", {"command": "wc saved.json"}, "4"
    )
    new = ClaudeCodeChat("new").call("db", "search", {"text": "crash", "limit": 5}, words(700))
    return [
        f"{name}={chat.finish(cost).write(tmp_path / f'{name}.jsonl')}"
        for name, chat, cost in (("old", old, 0.2), ("new", new, 0.15))
    ]


def arms(**results):
    return [f"{name}={recording('runs', own)}" for name, own in results.items()]


def cursor_line(screen):
    return next(line for line in screen.lines if "▌" in line)


async def test_the_arm_with_the_smaller_bill_reads_as_cheaper_though_its_results_are_larger(billed):
    async with replaying(*billed) as screen:
        await screen.shows(r"new used 68% fewer tokens and \$0.050 less than old, (mostly|in part) from")
        await screen.press(">")
        await screen.shows(
            r"tokens billed\s+10,980 .*tokens billed\s+3,486 ▼68%",
            r"\$0.200 .*\$0.150 ▼25%",
            r"requests\s+4 .*requests\s+2 ▼2",
            r"attempts worked\s+0% .*attempts worked\s+100% ▲100pt",
            r"──● old\s+11.0k",
            r"━━▲ new\s+3.5k",
        )
        await screen.click("new used")
        await screen.shows(
            r"Number of requests\s+-[\d,]+", r"db\.search\s+\+[\d,]+", r"Total\s+-7,494\s+-\$0.050"
        )


async def test_it_plays_from_the_start_and_the_cards_follow_the_playhead(billed):
    async with replaying(*billed) as screen:
        await screen.shows("▶", "step 1 of 3")
        await screen.press("space", "<")
        await screen.shows(r"tokens billed\s+0 .*tokens billed\s+0 =")
        await screen.press("right")
        await screen.shows(r"tokens billed\s+3,486 .*tokens billed\s+3,486 =")
        assert "Bash" not in screen.text
        await screen.press("right")
        await screen.shows(r"tokens billed\s+6,732 .*tokens billed\s+3,486 ▼48%", r'Bash.*\n?.*command="jq')


async def test_aligned_by_time_it_shows_a_clock(billed):
    async with replaying(*billed) as screen:
        await screen.press(">", "A")
        await screen.shows(r"by time  0:07.0 of 0:07.0", r'0:03.0 command="jq', r'0:05.0 command="wc')
        await screen.press("left", "left")
        await screen.shows("0:0[45].0 of 0:07.0")


async def test_a_bill_that_holds_unlisted_requests_claims_no_change_in_requests(tmp_path):
    chats = [
        ClaudeCodeChat(name, stream=["mcp__db__query"]).call("db", "query", {}, "3").finish(0.1)
        for name in "ab"
    ]
    chats[0].rows[-1]["modelUsage"]["claude-opus-5"]["inputTokens"] += 50_000
    async with replaying(*(chat.write(tmp_path / f"{chat.conversation}.jsonl") for chat in chats)) as screen:
        await screen.press(">")
        await screen.shows(r"53,486 .*3,486 ▼93%", r"requests\s+2\+ .*requests\s+2  ")


async def test_arms_without_a_bill_show_sizes_and_their_differences(shop, lean, data):
    async with replaying(f"base={shop.save(data)}", f"lean={lean.save(data)}", size=(200, 50)) as screen:
        await screen.press(">")
        await screen.shows(
            r"size in tokens\s+[\d,]+ ▼\d+%", r"menu (tokens )?as listed\s+\d+ ▼\d+%", "Size so far"
        )
        await screen.shows(r'✗ db\.query error  table="user".*≠\s+no call', r"↳ db\.query.*│ ✓ db\.query")
        assert "billed" not in screen.text.lower()
        await screen.press("d")
        await screen.shows("step 1 of 4")
        await screen.lacks(r"✓ db\.search")
        await screen.press("d", "enter")
        await screen.shows("- Ticket about a Giraffe", r"\+ Ticket about a Zebra")
        await screen.press("escape", "m")
        await screen.shows(r"- db\.idle", r"\+ db\.fresh", r"db\.query\s+\d+ → \d+ tokens")
        await screen.press("escape", "c")
        await screen.shows(r"First-attempt success\s+unclear")


async def test_only_an_arm_that_differs_from_the_baseline_is_marked():
    async with replaying(*arms(base=[10], same=[10], other=[50]), size=(200, 50)) as screen:
        await screen.press(">")
        await screen.shows(r"query.*│ ✓ db.query.*≠ ✓ db.query", r"\+40 ")
        assert screen.text.count("≠") == 1


async def test_equal_calls_fold_and_unfold():
    async with replaying(*arms(base=[10] * 6, new=[10] * 5 + [99]), size=(200, 50)) as screen:
        await screen.press(">")
        await screen.shows("5 identical calls  query ×5", "step 2 of 2")
        assert "id=3" not in screen.text
        await screen.click("5 identical calls", times=2)
        await screen.shows("id=3", "step 6 of 6")
        assert "id=0" in cursor_line(screen)
        await screen.press("z")
        await screen.shows("5 identical calls")


async def test_one_key_goes_through_the_differences_from_the_costliest():
    new = [11] * 40
    new[3], new[20], new[31] = 310, 910, 610
    async with replaying(*arms(base=[10] * 40, new=new), size=(120, 35)) as screen:
        for key, rank, row in (
            ("b", 1, r"id=20 .*\+900"),
            ("b", 2, r"id=31 .*\+600"),
            ("b", 3, r"id=3 .*\+300"),
            ("B", 2, "id=31"),
        ):
            await screen.press(key)
            await screen.shows(f"biggest difference {rank} of 40")
            assert re.search(row, cursor_line(screen))


async def test_arguments_are_masked_until_revealed():
    calls = [("login", {"user": "ada", "password": "hunter2hunter2"}, 5)]
    async with replaying(*arms(base=calls, new=calls)) as screen:
        await screen.shows('user="ada"')
        assert "hunter2" not in screen.text
        await screen.press("v")
        await screen.shows("hunter2")


@pytest.mark.parametrize(("count", "size", "has_chart"), [(2, (80, 24), False), (4, (120, 35), True)])
async def test_every_column_shows_its_call_and_the_chart_gives_way(count, size, has_chart):
    specs = arms(**{f"arm{index}": [10 + index * 100] * 30 for index in range(count)})
    async with replaying(*specs, size=size) as screen:
        await screen.press(">")
        await screen.shows(".*".join(["query"] * count), ".*".join(["id=29"] * count), r"id=29 +\+100")
        assert ("Size so far" in screen.text) == has_chart
        await screen.click("id=26")
        await screen.press("enter")
        await screen.shows("#26 db.query")


async def test_a_tiny_screen_keeps_the_bill_a_call_and_the_keys(billed):
    async with replaying(*billed, size=(60, 15)) as screen:
        await screen.press(">")
        await screen.shows(r"10,980 .*3,486", r"\$0.200 .*\$0.150", "▌", "q Quit")


async def test_the_last_key_is_never_cut(billed):
    async with replaying(*billed, size=(120, 30)) as screen:
        await screen.press("space")
        for width in range(120, 124):
            await screen.pilot.resize_terminal(width, 30)
            await screen.shows("q Quit(?!…)")


async def test_a_click_on_the_chart_seeks(billed):
    async with replaying(*billed) as screen:
        await screen.press(">")
        await screen.shows("step 3 of 3")
        await screen.pilot.click("#bill-chart", offset=(20, 2))
        await screen.shows("step 1 of 3", "‖")


def test_lines_that_run_together_can_both_be_seen_without_colour():
    series = [Series((mark, ""), stroke, [], [5] * 20) for mark, stroke in zip("●▲", STROKES, strict=False)]
    text = "".join(text for line in line_chart(series, 10, 20, 5) for text, _ in line)
    assert all(piece in text for piece in ("───", "━━━", "▲●"))


async def test_more_than_four_arms_scroll_beside_the_baseline():
    async with replaying(*arms(**{f"arm{index}": [10] for index in range(5)}), size=(80, 24)) as screen:
        await screen.shows("arm0.*arm1.*arm2.*arm3")
        await screen.press(".")
        await screen.shows("arm0.*arm2.*arm3.*arm4")


async def test_picking_the_task_and_the_run(study):
    async with replaying(study) as screen:
        await screen.shows("task: triage", "triage_base_1", "triage_new_1")
        await screen.click("run 1 of 2")
        await screen.shows("run 2 of 2", "triage_base_2", "triage_new_2")
        await screen.press("t")
        await screen.click("audit", times=2)
        await screen.shows("task: audit", "audit_new_1")


async def test_the_task_that_differs_comes_first_with_its_result_in_each_arm():
    for task, size, verdict in (("same", 100, "pass"), ("dearer", 900, "pass"), ("broken", 100, "fail")):
        recording("runs", [100], arm="base", task=task, verdict="pass")
        recording("runs", [size], arm="new", task=task, verdict=verdict)
    async with replaying("runs", size=(80, 24)) as screen:
        await screen.press("t")
        await screen.shows(r"broken +✓ 1/1 .*✗ 0/1 .*=.*\n.*dearer +✓ 1/1 .*✓ 1/1 .*▲\d+%.*\n.*same ")


async def test_saving_keeps_every_run_and_the_answers_wherever_the_playhead_is(study):
    async with replaying(study) as screen:
        await screen.press("<", "s")
        await screen.shows("Saved")
    (path,) = Path().glob("mcpwatch-*.toml")
    saved = tomllib.loads(path.read_text())
    assert [(run["state"], run["call_count"]) for run in saved["runs"]] == [("complete", 1)] * 8
    assert "answers" in saved["arms"][1]


async def test_an_arm_can_still_be_live(shop, data):
    yesterday = shop.save(data)
    with teed(*HAND_SERVER) as tee:
        send(tee, 1, "lookup")
        tee.stdout.readline()
        (today,) = set(data.glob("recordings/*")) - {yesterday}
        async with replaying(f"then={yesterday}", f"now={today}") as screen:
            await screen.shows("● live", "✓ hand.lookup", "still live")
            send(tee, 2, "store")
            await screen.shows("✓ hand.store")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_the_installed_command_replays_a_what_if_beside_its_original(shop, data):
    with Terminal(MCPWATCH, "replay", shop.save(data), "--what-if", "used-tools") as terminal:
        terminal.wait_for("(?s)side by side.*simulated")
        assert terminal.quit() == 0


async def test_a_rerun_shows_sizes_and_no_figures_of_success(data, mcpwatch):
    original = workloads.record_calls(data, [("lookup", {"key": "a"}), ("lookup", {"key": "b"})])
    mcpwatch("rerun", original, "--arm", "terse", "--", *workloads.HAND_SERVER, "terse")
    (rerun,) = set(data.glob("recordings/*.mcpwatch")) - {Path(original)}
    async with replaying(f"base={original}", f"terse={rerun}") as screen:
        await screen.press(">")
        await screen.shows(
            r"terse used \d+% fewer MCP",
            "no agent made these calls",
            r"size in tokens\s+[\d,]+ ▼",
            "simulated",
        )
        await screen.shows(r"100% .*first.*—")
        assert "billed" not in screen.text.lower()

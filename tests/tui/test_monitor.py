import json
import os
import re
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

from mcpwatch.recording import liveness
from tests.support.command import MCPWATCH
from tests.support.reports import report
from tests.support.screens import watching
from tests.support.systems import not_under_wine
from tests.support.terminal import Terminal
from tests.support.traffic import Traffic, run, tool
from tests.support.transcripts import ClaudeCodeChat

pytestmark = pytest.mark.anyio
HAND_SERVER = [sys.executable, str(Path(__file__).parents[1] / "support/hand_server.py")]
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")


def listed(screen):
    return [int(number) for number in re.findall(r"^│.\s*(\d+) \d\d:\d\d:\d\d", screen.text, re.MULTILINE)]


async def lists(screen, numbers):
    await screen.until(lambda: listed(screen) == numbers, f"not {numbers}")


def send(tee, id, name, **arguments):
    request = {
        "jsonrpc": "2.0",
        "id": id,
        "method": "tools/call",
        "params": {"name": name, "arguments": arguments},
    }
    tee.stdin.write(json.dumps(request).encode() + b"\n")
    tee.stdin.flush()


def teed(*server):
    return subprocess.Popen(
        [MCPWATCH, "tee", "--name", "hand", "--", *server], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    )


@pytest.mark.parametrize("size", [(80, 24), (200, 50)])
async def test_the_panes_show_what_the_report_does(shop, data, size):
    session = report(shop.save(data))
    spent = session["tokens"]["arguments"] + session["tokens"]["results"]
    async with watching(size=size) as screen:
        await screen.shows(
            f"{session['menu']['tokens']} (tokens )?listed",
            "— (tokens )?in context",
            "3 tools, 1 (unused|never called)",
            "cost needs (the agent's|a) transcript",
        )
        await screen.shows(
            f"{spent:,} tokens",
            "in 4 calls",
            "1 (retry )?to correct a call",
            f"{session['tokens']['waste']} tokens wasted",
        )
        await screen.shows("67% (· 2 of 3 )?(first attempts )?worked", "2 of 3", "✗✓✓", "worst: query")


async def test_it_says_how_to_attach_then_follows_a_real_tee():
    async with watching() as screen:
        await screen.shows("No sessions yet", "mcpwatch wrap")
        with teed(*HAND_SERVER) as tee:
            send(tee, 1, "lookup", key="a")
            await screen.shows("● live", r"hand\.lookup.*✓ ok")
            send(tee, 2, "wait", seconds=2)
            await screen.shows(r"wait.*\d\dms … running", r"wait.*1\.\ds … running", "in 2 calls")
            await screen.press("f")
            send(tee, 3, "lookup", key="c")
            await screen.shows("paused, 1 new", r"wait.*✓ ok", "#1 hand.wait")
            await screen.press("f")
            await screen.shows("#2 hand.lookup")
            send(tee, 4, "wait", seconds=60)
            await screen.shows("#3 hand.wait")
            tee.kill()
            await screen.shows("! incomplete", "the recording has no end")


async def test_a_server_that_dies_at_start_shows_why():
    async with watching() as screen:
        teed(sys.executable, "-c", "import sys; sys.exit('DATABASE_URL is not set')").communicate()
        await screen.shows("hand: the server exited with status 1: DATABASE_URL is not set")


async def test_a_retry_sits_under_its_first_attempt_with_the_reason_and_the_diff(shop, data):
    shop.save(data)
    async with watching() as screen:
        await lists(screen, [0, 2, 1, 3])
        await screen.click("↳ db.query")
        await screen.shows(
            "A retry to correct #0: that call failed",
            r'-\s+"table": "user"',
            r'\+\s+"table": "users"',
            '"rows": 3',
        )
        await screen.press("y")
        assert screen.app.clipboard == 'db.query {"table": "users"}\n{"rows": 3}'


async def test_filters_and_sorting(shop, data):
    shop.save(data)
    async with watching() as screen:
        await lists(screen, [0, 2, 1, 3])
        for text, numbers in {
            "tool:query status:error": [0],
            "tokens:>1k": [3],
            "giraffe": [1],
            "-tool:sea* -status:retry": [0],
            "refund -GIRAFFE": [3],
            "content": [],
            '"such table"': [0],
        }.items():
            await screen.press("/")
            await screen.type(text)
            await lists(screen, numbers)
        await screen.press("/")
        await screen.type("tool:query tokens:many")
        await screen.shows("tokens: at column 12 needs a number")
        await screen.press("escape", "o")
        await lists(screen, [3, 1, 2, 0])
        await screen.click("▼result")
        await screen.until(lambda: listed(screen)[-1] == 3, "not reversed")


async def test_tools_menu_and_wire(shop, data):
    shop.raw("s", "Listening!").raw("e", "slow query").list([tool("query", 50), tool("extra")]).save(data)
    async with watching() as screen:
        await screen.click("2 Tools")
        await screen.shows(r"db\.query\s+2\s+0%\s+1\s+0\s+\d+\s+300ms\s+—\s+\d+", r"db\.extra\s+0\s+—")
        await screen.shows(r"(?s)db\.search.*db\.query")
        await screen.click("retries")
        await screen.shows(r"(?s)db\.query.*db\.search", "Input schema")
        await screen.press("enter")
        await lists(screen, [0, 2])
        await screen.press("3")
        await screen.shows(r"db\.extra.*never called", r"\d\d db: added extra; removed search", "remainder")
        await screen.press("4")
        await screen.shows("not MCP +Listening!", "stderr +slow query", "→ server tools/list")
        await screen.press("e")
        await screen.shows("2 lines of stderr or not MCP")
        await screen.lacks("→ sent")


async def test_a_transcript_fills_in_the_context_when_it_appears(data, home):
    start = time.time() - 20
    wire = Traffic([tool("query", 500), tool("other")], client="claude-code", start=start)
    chat = (
        ClaudeCodeChat(start=start)
        .defer("db", "query", "other")
        .call("db", "query", {}, "what the model got")
    )
    wire.call(
        "query", {}, "what the server sent to the client", meta={"claudecode/toolUseId": chat.use_ids[0]}
    ).save(data)
    async with watching(size=(200, 40)) as screen:
        await screen.shows(r"~\d+ tokens in context", r"Claude counts ~?1\.\dk, 0\.\d% of the")
        chat.finish(cost=0.25).save(home)
        await screen.lacks(r"~\d+ tokens in context")
        await screen.shows(
            "Result as the model got it  4 tokens", "Result as the server sent it  7 tokens", "in 1 call,"
        )
        await screen.press("6")
        await screen.shows(
            r"\$0\.250 as the client reported", r"2,212\s+\+1,001 .*db\.query", "Tokens in the context"
        )


async def test_a_transcript_on_screen_is_joined_when_its_recording_proves_to_be_its_own(data, home):
    start = time.time() - 20
    wires = [Traffic([tool("query")], client="claude-code", start=start) for _ in range(2)]
    chat = ClaudeCodeChat(start=start).call("db", "query", {}, "a row").finish()
    with open(wires[0].save(data, ended=False), "a") as own:
        liveness.hold(own.fileno())
        os.utime(wires[1].save(data), (start + 5,) * 2)
        os.utime(chat.save(home), (time.time() + 5,) * 2)
        async with watching() as screen:
            await screen.shows("transcript only", "in 1 call")
            wires[0].call("query", {}, "a row", meta={"claudecode/toolUseId": chat.use_ids[0]})
            print(*wires[0].lines[-2:], sep="\n", file=own, flush=True)
            await screen.shows("1 server", r"\d+ (tokens )?listed", r"db\.query.*300ms", "in 1 call")


async def test_a_finding_opens_its_calls(data):
    traffic = Traffic([tool("query")]).call("other", {})
    for table in ("user", "order", "price", "stock", "label", "review"):
        traffic.call("query", {"table": table}, "no such table", error=True).call(
            "query", {"table": f"{table}s"}
        )
    traffic.save(data)
    async with watching() as screen:
        await screen.click("5 Findings")
        await screen.shows("retry-prone", "Fix", "enter lists the")
        await screen.press("enter")
        await screen.until(lambda: listed(screen)[:1] == [1], "not its calls")


async def test_recorded_text_stays_text_in_every_view(data):
    nasty = "[/x] [b + \x1b[2J"
    traffic = Traffic([tool(nasty, description=nasty)], server=nasty, client=nasty, arm=nasty).raw("e", nasty)
    traffic.call(nasty, {nasty: nasty}, nasty, error=True).call(nasty, {nasty: "x"}, nasty).save(data)
    async with watching() as screen:
        for keys in (["1"], ["enter"], ["escape", "2"], ["3", "end", "up"], ["4"], ["p"], ["escape", "m"]):
            await screen.press(*keys)
            await screen.shows(re.escape(r"[/x] [b + \x1b[2J"))
            assert "\x1b" not in screen.text


async def test_secrets_are_masked_until_revealed_and_the_figures_stay(data):
    Traffic().call("login", {"password": "hunter2hunter2"}, '{"api_key": "abcd1234efgh5678"}').save(data)
    async with watching() as screen:
        await screen.shows("api_key", r"\d tokens in 1 call")
        panes = screen.lines[1:7]
        await screen.press("y", "4", "up", "up")
        await screen.shows("password")
        assert not re.search("hunter2|abcd1234", screen.text + screen.app.clipboard)
        await screen.press("1")
        assert not re.search("hunter2|abcd1234", screen.text)
        await screen.press("v")
        await screen.shows("hunter2hunter2", "abcd1234efgh5678", "secrets shown")
        assert screen.lines[1:7] == panes


async def test_nested_secrets_and_keys_printed_line_by_line_are_masked(data):
    traffic = Traffic().call("login", {"credentials": {"value": "hunter2"}})
    for line in ("-----BEGIN PRIVATE KEY-----", "hunter2", "-----END PRIVATE KEY-----", "listening"):
        traffic.raw("e", line)
    traffic.save(data)
    async with watching() as screen:
        await screen.shows("credentials", "Result")
        assert "hunter2" not in screen.text
        await screen.press("4")
        await screen.shows("stderr +listening")
        assert "hunter2" not in screen.text
        await screen.press("v")
        await screen.shows("stderr +hunter2")


@not_under_wine("keeps the name of a deleted file until it is closed")
async def test_a_session_whose_file_is_gone_stays_on_screen():
    with teed(*HAND_SERVER) as tee:
        send(tee, 1, "lookup")
        async with watching() as screen:
            await screen.shows(r"hand\.lookup.*ok")
            next(Path.home().glob(".mcpwatch/recordings/*")).unlink()
            await screen.shows("was deleted while being recorded")
            await screen.press("T")
            await screen.shows("files are gone", "o200k_base")
            await screen.press("r")
            await screen.shows("↺ replay", r"hand\.lookup.*ok")


@posix
def test_two_enters_that_arrive_together_act_once(shop, data):
    shop.save(data)
    with Terminal(MCPWATCH, "watch") as terminal:
        terminal.wait_for("db.query")
        terminal.press("M").wait_for("verdict")
        terminal.press("x\r\r").wait_for("x · script")
        terminal.press("2").wait_for("called ·")
    assert len(json.loads(next(data.glob("recordings/*.json")).read_text())["marks"]) == 1


async def test_a_crash_report_holds_no_payloads(shop, data, monkeypatch, capsys):
    def fail(_self, _row):
        payload = "Gir" + "affe"
        raise RuntimeError(len(payload))

    shop.save(data)
    monkeypatch.setattr("mcpwatch.tui.views.calls.CallsView.document", fail)
    with pytest.raises(Exception, match="7"):
        async with watching() as screen:
            await screen.until(lambda: screen.app.return_code, "no crash")
    printed = capsys.readouterr().err
    assert "RuntimeError: 7" in printed
    assert "Giraffe" not in printed


async def test_a_snapshot_from_the_screen_equals_the_commands(shop, data, tmp_path):
    shop.save(data)
    async with watching() as screen:
        await screen.shows("4 calls")
        await screen.press("s")
        await screen.shows("Saved")
    run("snapshot", "-o", "command.toml")
    assert next(tmp_path.glob("mcpwatch-*.toml")).read_text() == (tmp_path / "command.toml").read_text()


async def test_marking_a_session(shop, data):
    shop.save(data)
    async with watching() as screen:
        await screen.shows("4 calls")
        await screen.press("M", *"new", "down", "down", "down")
        await screen.type("maybe")
        await screen.shows("The verdict is pass, fail, or empty")
        await screen.type("Pass")
        await screen.shows("new · pass")
    assert report()["labels"] | {"arm": "new", "verdict": "pass"} == report()["labels"]


async def test_the_picker_opens_an_older_session_and_sets_two_side_by_side(shop, data):
    Traffic(arm="old").call("ancient", {}).save(data)
    time.sleep(0.02)
    shop.save(data)
    async with watching() as screen:
        await screen.shows("4 calls")
        await screen.press("p")
        await screen.shows(r"old · shop.*\s1\s")
        await screen.press("down", "enter")
        await screen.shows("db.ancient")
        Traffic().call("newest", {}).save(data)
        await screen.shows("Another session has started", "db.ancient")
        await screen.press("p")
        await screen.lacks("reading…")
        await screen.press("space", "space", "enter")
        await screen.shows("side by side", "db.newest", "db.query")


async def test_theme_tokenizer_and_window_are_kept_in_the_config(shop, data):
    shop.save(data)
    (data / "themes").mkdir()
    (data / "themes/Paper.toml").write_bytes(
        b'\xef\xbb\xbfdark = false\r\n[colors]\r\nbackground = "#FFF8E0"\r\n'
    )
    (data / "themes/broken.toml").write_text('[colors]\nbackground = "bright"')
    (data / "config.toml").write_text("# mine\n")
    async with watching() as screen:
        await screen.shows("4 calls", "broken")
        assert set(screen.app.available_themes) == {"dark", "light", "high-contrast", "colour-blind", "paper"}
        await screen.press("T")
        await screen.shows("tokenizer cl100k_base")
        for words, answer in (("Theme", "paper"), ("Context window", "10k")):
            await screen.press("ctrl+p", *words[:5])
            await screen.shows(words)
            await screen.pilot.pause(0.5)
            await screen.press("enter", *answer)
            await screen.pilot.pause(0.5)
            await screen.press("enter")
        await screen.shows("% of the 10.0k context window")
    config = (data / "config.toml").read_text()
    assert config.startswith("# mine")
    assert tomllib.loads(config) == {"tokenizer": "cl100k_base", "theme": "paper", "context_window": 10_000}
    async with watching() as screen:
        await screen.shows("db.query")
        assert screen.app.screen.get_style_at(5, 30).bgcolor.name == "#fff8e0"


async def test_help_lists_the_keys_of_the_screen(shop, data):
    shop.save(data)
    async with watching(size=(120, 160)) as screen:
        await screen.shows("db.query")
        await screen.press("?")
        await screen.shows(r"f  Follow new calls", r"s  Save the figures", "status:error", "Waste")


async def test_a_call_is_rerun_only_after_its_server_is_confirmed(data, tmp_path, monkeypatch):
    with teed(*HAND_SERVER) as tee:
        send(tee, 1, "store", key="a")
        tee.stdout.readline()
    monkeypatch.setenv("CALL_LOG", str(log := tmp_path / "log"))
    async with watching() as screen:
        await screen.shows("hand.store")
        await screen.press("x")
        await screen.shows("hand_server.py|erver.py", "not marked read-only")
        await screen.press("enter")
        await screen.shows("Type yes beside allow")
        assert not log.exists()
        await screen.press("down")
        await screen.type("yes")
        await screen.shows("Rerun of #0", "The same.")
        await screen.press("escape")
        await screen.shows("First attempt.*\n.*100%")
    assert log.read_text() == "start store a\nend store a\n"


@posix
def test_the_installed_command_draws_without_colour_and_quits(shop, data):
    shop.save(data)
    with Terminal(MCPWATCH, "watch", NO_COLOR="1") as terminal:
        terminal.wait_for("✗ error")
        colours = re.findall(rb"[34]8;2;(\d+);(\d+);(\d+)[;m]", terminal.raw)
        assert all(red == green == blue for red, green, blue in colours)
        assert terminal.quit() == 0


def test_without_a_terminal_it_points_to_the_report(mcpwatch):
    assert "mcpwatch report" in mcpwatch(status=2).stderr

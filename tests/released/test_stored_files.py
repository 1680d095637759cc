"""What mcpwatch 0.1.0 stored opens whole.

That release wrote the files in fixtures/, for a user whose home was /home/user. Never write them again
with a later one. The three recordings hold the calls in CALLS, sent by a script to
@modelcontextprotocol/server-everything (MIT licence); results/ is a run of examples/scripted.
"""

import hashlib
import json
import os
import shutil
import tomllib
from pathlib import Path

import pytest

from tests.support.reports import column, menu_tokens, report, tokens
from tests.support.traffic import Traffic, run, tool
from tests.support.transcripts import ClaudeCodeChat

FIXTURES = Path(__file__).parent / "fixtures"
REJECTION = (
    "MCP error -32602: Input validation error: Invalid arguments for tool get-sum: "
    "Invalid input: expected number, received string at b"
)
CALLS = [
    ("echo", '{"message":"héllo"}', "Echo: héllo"),
    ("get-sum", '{"a":2,"b":"three"}', REJECTION),
    ("get-sum", '{"a":2,"b":3}', "The sum of 2 and 3 is 5."),
    ("echo", '{"message":"héllo"}', "Echo: héllo"),
]
CONFIGS = {
    "claude-code": ".claude.json",
    "codex": ".codex/config.toml",
    "opencode": ".config/opencode/opencode.jsonc",
}


@pytest.fixture
def stored(tmp_path):
    return Path(shutil.copytree(FIXTURES, tmp_path / "stored"))


def messages(recording, kind):
    records = [line.split("\t", 3) for line in recording.read_text(encoding="utf-8").splitlines()[1:]]
    return [json.loads(record[3]) for record in records if record[1] == kind]


def listed_tools(recording):
    results = [message.get("result", {}) for message in messages(recording, "s")]
    return next(result["tools"] for result in results if "tools" in result)


def labels_of(row):
    return [row[key] for key in ("arm", "task", "run", "verdict")]


def compared(*arguments):
    return {arm["name"]: arm for arm in json.loads(run("compare", "--json", *arguments).stdout)["arms"]}


def assert_has_the_calls(row):
    """`row` is a session of a report, or a run of a snapshot."""
    arguments = [tokens(text) for _, text, _ in CALLS]
    results = [tokens(text) for _, _, text in CALLS]
    assert (row["state"], row["client"], row["unreadable_lines"]) == ("complete", "script", 0)
    assert row["menu"]["tools"] == 13
    assert row["menu"]["tokens"] == menu_tokens(listed_tools(FIXTURES / "stdio.mcpwatch"))
    assert (row["call_count"], row["failed"], row["intents"]) == (4, 1, 3)
    assert row["first_attempt_success"] == pytest.approx(2 / 3)
    assert (row["retries"]["corrective"], row["retries"]["infrastructure"]) == (1, 0)
    assert (row["tokens"]["arguments"], row["tokens"]["results"]) == (sum(arguments), sum(results))
    assert row["tokens"]["waste"] == arguments[1] + results[1]
    assert row["result_bytes"] == sum(len(text.encode()) for _, _, text in CALLS)


def assert_keeps(old, new, place=""):
    """Every value of `old` is in `new`, which may have more keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert key in new, f"{place}.{key}"
            assert_keeps(value, new[key], f"{place}.{key}")
    elif isinstance(old, list):
        assert len(old) == len(new), place
        for before, after in zip(old, new, strict=True):
            assert_keeps(before, after, place)
    else:
        assert old == new, place


@pytest.mark.parametrize("name", ["stdio", "proxy", "bridge"])
def test_a_recording(stored, name):
    session = report(stored / f"{name}.mcpwatch")
    assert_has_the_calls(session)
    assert column(session, "server") == ["everything"] * 4
    assert column(session, "tool") == [called for called, _, _ in CALLS]
    assert column(session, "outcome") == ["ok", "error", "ok", "ok"]
    assert column(session, "retry_of") == [None, None, 1, None]


def test_labels_beside_a_recording_win_over_its_header_and_the_later_mark_wins(stored):
    assert labels_of(report(stored / "stdio.mcpwatch")["labels"]) == ["direct", "sum", "1", "pass"]
    (stored / "stdio.labels.json").unlink()
    assert report(stored / "stdio.mcpwatch")["labels"]["arm"] == "recorded"


def test_a_new_mark_keeps_the_stored_ones(stored):
    run("mark", stored / "stdio.mcpwatch", "--run", "7")
    assert labels_of(report(stored / "stdio.mcpwatch")["labels"]) == ["direct", "sum", "7", "pass"]


def labels_name(transcript):
    return hashlib.blake2b(str(transcript).encode(), digest_size=12).hexdigest() + ".labels.json"


def test_labels_of_a_transcript(home, data):
    assert labels_name("/home/user/shop/chat.jsonl") == "f21c91e8d75abe2b9f6a09e5.labels.json"  # as released
    transcript = ClaudeCodeChat().call("db", "query", {"table": "orders"}, "3 rows").finish().save(home)
    (data / "labels").mkdir(parents=True)
    shutil.copy(FIXTURES / "transcript.labels.json", data / "labels" / labels_name(transcript.resolve()))
    assert labels_of(report(transcript)["labels"]) == ["deferred", "count", "2", "fail"]


@pytest.mark.parametrize(("name", "count"), [("snapshot.toml", 1), ("comparison.toml", 3)])
def test_a_snapshot_without_its_recordings_loses_nothing_when_saved_again(stored, name, count):
    for recording in stored.glob("*.mcpwatch"):
        recording.unlink()
    run("compare", stored / name, "-o", stored / "again.toml")
    old, new = (tomllib.loads((stored / each).read_text(encoding="utf-8")) for each in (name, "again.toml"))
    assert len(new["runs"]) == count
    for row in new["runs"]:
        assert_has_the_calls(row)
    for row in old["runs"]:
        del row["repeat_depths"]  # a table that is no longer shown
    assert_keeps(old["runs"], new["runs"])


def test_a_saved_comparison_with_repeat_depths_keeps_its_arms(tmp_path):
    arms = compared(shutil.copy(FIXTURES / "comparison.toml", tmp_path))
    assert [(name, arm["runs"]) for name, arm in arms.items()] == [("direct", 1), ("remote", 2)]


def test_a_snapshot_is_a_baseline_for_check(stored):
    run("check", stored / "bridge.mcpwatch", "--against", stored / "snapshot.toml")
    listed = listed_tools(stored / "stdio.mcpwatch")
    grown = Traffic([*listed, tool("search", 900)], "everything").call("echo", {}).save(stored)
    done = run("check", grown, "--against", stored / "snapshot.toml", "--json", status=1)
    assert "breach" in {
        check["status"] for check in json.loads(done.stdout)["checks"] if "menu" in check["name"]
    }


def test_settings(stored, data):
    data.mkdir()
    shutil.copy(FIXTURES / "config.toml", data)
    session = report(stored / "stdio.mcpwatch")
    assert session["tokenizer"] == "cl100k_base"
    assert column(session, "result_tokens") == [tokens(text, "cl100k_base") for _, _, text in CALLS]
    assert column(session, "outcome") == ["error", "error", "ok", "error"]


@pytest.mark.parametrize(("arm", "verdict"), [("csv", "pass"), ("truncated", "fail")])
def test_a_cell_of_a_results_folder(stored, arm, verdict):
    cell = stored / "results" / arm / "total/run-2"
    (recording,) = cell.glob("recordings/*.mcpwatch")
    results = [message["result"] for message in messages(recording, "s")]
    texts = [result["content"][0]["text"] for result in results if "content" in result]
    session = report(cell)
    assert labels_of(session["labels"]) == [arm, "total", "2", verdict]
    assert texts
    assert column(session, "result_tokens") == [tokens(text) for text in texts]
    assert session["menu"]["tokens"] == menu_tokens(listed_tools(recording))


@pytest.mark.parametrize("target", ["results", "results/runs.csv"])
def test_a_results_folder_is_compared(stored, target):
    arms = compared(stored / target)
    assert {name: (arm["runs"], arm["completion_rate"]) for name, arm in arms.items()} == {
        "csv": (2, 1.0),
        "truncated": (2, 0.0),
    }


def place_wrapped(client, home, data):
    """The wrapped config and its backups, moved to this home. Returns the config and its bytes before wrap."""
    source, config = FIXTURES / "wrapped" / client, home.resolve() / CONFIGS[client]
    config.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source / f"after{config.suffix}", config)
    name = f"{config.name.lstrip('.')}-{hashlib.sha256(os.fsencode(config)).hexdigest()[:12]}"
    backups = Path(shutil.copytree(source / "backups", data / "backups" / name))
    journal = json.loads((backups / "wrapped.json").read_text())
    journal |= {"config": str(config), "backup": str(backups / Path(journal["backup"]).name)}
    (backups / "wrapped.json").write_text(json.dumps(journal))
    return config, (source / f"before{config.suffix}").read_bytes()


def test_unwrap_restores_each_config_byte_for_byte(home, data):
    originals = dict(place_wrapped(client, home, data) for client in CONFIGS)
    run("unwrap", "--yes")
    assert {config: config.read_bytes() for config in originals} == originals


def test_unwrap_keeps_a_later_edit(home, data):
    config, original = place_wrapped("claude-code", home, data)
    edit = (b'"numStartups": 3', b'"numStartups": 4')
    config.write_bytes(config.read_bytes().replace(*edit))
    run("unwrap", "--yes")
    # Only the journal knows that "bare" had an empty list of arguments.
    assert json.loads(config.read_bytes()) == json.loads(original.replace(*edit))


def test_unwrap_needs_no_backups(home, data):
    config, original = place_wrapped("codex", home, data)
    shutil.rmtree(data)
    run("unwrap", "--yes")
    assert tomllib.loads(config.read_text()) == tomllib.loads(original.decode())

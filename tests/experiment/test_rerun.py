import json
from datetime import UTC, datetime
from pathlib import Path

import pytest

from mcpwatch.errors import UserError
from mcpwatch.experiment.rerun import rerun_call
from mcpwatch.experiment.targets import target_of
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.sessions.store import SessionStore
from tests.support.workloads import HAND_SERVER, record_calls

CALLS = [
    ("lookup", {"key": "a"}),
    ("store", {"key": "s"}),
    ("old.search", {"key": "q"}),
    ("lookup", {"key": "b"}),
    ("wait", {"key": "c"}),
]


@pytest.fixture
def original(data):
    return record_calls(data, CALLS)


@pytest.fixture
def log(tmp_path, monkeypatch):
    """What the server was asked from now on."""
    path = tmp_path / "calls.log"
    path.touch()
    monkeypatch.setenv("CALL_LOG", str(path))
    return lambda: path.read_text().splitlines()


@pytest.fixture
def rerun(invoke):
    def run(path, *options, quirks=(), status=0):
        return json.loads(
            invoke("rerun", path, "--json", *options, "--", *HAND_SERVER, *quirks, status=status).stdout
        )

    return run


def test_only_read_only_tools_are_called_and_both_sides_hold_the_same_calls(original, log, rerun, invoke):
    found = rerun(original, quirks=["terse", "no-search"])
    assert log()[::2] == ["start lookup a", "start lookup b", "start wait c"]
    assert {(each["tool"], each["reason"].split(":")[0]) for each in found["left_out"]} == {
        ("store", "skipped"),
        ("old.search", "vanished"),
    }
    calls = json.loads(invoke("report", original, "--json").stdout)["sessions"][0]["calls"]
    assert found["before"]["result_tokens"] == sum(calls[n]["result_tokens"] for n in (0, 3, 4))
    assert found["after"]["result_tokens"] < found["before"]["result_tokens"]
    assert (found["calls"], found["changed_results"], found["new_errors"]) == (3, 2, 0)
    (recorded,) = json.loads(invoke("report", found["after"]["session"], "--json").stdout)["sessions"]
    assert recorded["first_attempt_success"] is None and recorded["labels"]["arm"] == "rerun"


def test_a_later_comparison_finds_no_saving_in_skipped_calls_nor_cost_in_repeats(original, rerun, invoke):
    found = rerun(original, "--repeat", 3)
    assert (found["calls"], found["changed_results"]) == (12, 0)
    compared = invoke("compare", f"old={original}", f"new={found['after']['session']}", "--json")
    new = json.loads(compared.stdout)["arms"][1]
    assert new["verdict"] == "counterfactual" and new["reason"].startswith("new used the same")


def test_what_only_a_transcript_knows_is_not_taken_for_a_change(data, rerun, invoke, tmp_path):
    meta = {"_meta": {"claudecode/toolUseId": "use-1"}}
    recording = record_calls(data, CALLS[:1], client="claude-code", meta=meta)
    now = datetime.fromtimestamp(recording.stat().st_mtime - 0.01, UTC).isoformat()
    about = {"sessionId": "talk", "cwd": str(tmp_path), "timestamp": now}
    use = {"type": "tool_use", "id": "use-1", "name": "mcp__hand__lookup", "input": {"key": "a"}}
    told = {"type": "tool_result", "tool_use_id": "use-1", "content": "cut short by a hook"}
    rows = [
        {"type": "assistant", "message": {"id": "m1", "model": "claude", "content": [use]}, **about},
        {"type": "user", "message": {"content": [told]}, **about},
    ]
    (data / "recordings/talk.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (session,) = json.loads(invoke("report", data / "recordings", "--json").stdout)["sessions"]
    found = rerun(data / "recordings")
    assert session["calls"][0]["result_tokens"] < 10 < found["before"]["result_tokens"]
    assert (found["after"]["result_tokens"], found["changed_results"]) == (
        found["before"]["result_tokens"],
        0,
    )


def test_reads_overlap_and_a_write_overlaps_nothing(data, request, rerun):
    reads = [("wait", {"key": key, "seconds": 0.08}) for key in "123456"]
    recording = record_calls(data, [*reads[:4], ("store", {"key": "s", "seconds": 0.02}), *reads[4:]])
    log = request.getfixturevalue("log")
    rerun(recording, "--concurrency", 3, "--allow", "sto*")
    at_once, widths = 0, []
    for line in log():
        at_once += 1 if line.startswith("start") else -1
        widths.append(at_once)
    assert 1 < max(widths) <= 3
    assert log()[8:10] == ["start store s", "end store s"] and widths[7] == 0


def test_new_errors_are_not_passed_off_as_a_saving(original, invoke):
    assert (
        "1 call that worked before now fails" in invoke("rerun", original, "--", *HAND_SERVER, "fails").output
    )


@pytest.mark.parametrize(
    ("quirk", "words"), [("hangs", "did not answer call #3"), ("dies", "ended during call #3")]
)
def test_a_server_that_stops_answering_stops_the_rerun(original, rerun, quirk, words):
    found = rerun(original, "--timeout", 1.5, quirks=[quirk], status=2)
    assert words in found["stopped"] and "out of handles" in found["stopped"]
    assert (found["calls"], found["after"]["result_tokens"]) == (2, found["before"]["result_tokens"])


def test_a_recorded_command_runs_only_when_shown_and_confirmed(original, log, invoke):
    for answer in ("", "n\n"):
        assert "hand_server.py" in invoke("rerun", original, input=answer, status=2).stderr
    assert log() == []
    invoke("rerun", original, input="y\n")
    assert len(log()) == 8


def test_a_redacted_command_is_not_offered(data, invoke):
    recording = record_calls(data, CALLS[:1], server=[*HAND_SERVER, "--token", "dummy"])
    assert "A secret was left out" in invoke("rerun", recording, input="y\n", status=2).output


def test_one_servers_calls_never_go_to_another_unasked(data, original, invoke, rerun):
    record_calls(data, CALLS[:1], name="other")
    assert "--server" in invoke("rerun", data, "--", *HAND_SERVER, status=2).output
    assert rerun(data, "--server", "other")["calls"] == 1


@pytest.mark.anyio
async def test_one_call_is_rerun_silently_and_a_write_needs_leave(original, log, capfd):
    library, target = SessionStore(), target_of([*HAND_SERVER, "terse"])
    session = library.session(original)
    new_session, call = await rerun_call(library, session, session.calls[3], target)
    assert Payloads(new_session).server_content(call).text.startswith('[{"key": "b"')
    with pytest.raises(UserError, match="not marked read-only"):
        await rerun_call(library, session, session.calls[1], target)
    await rerun_call(library, session, session.calls[1], target, allow_writes=True)
    assert log()[::2] == ["start lookup b", "start store s"]
    assert capfd.readouterr() == ("", "") and Path(new_session.sources[0]).exists()


def test_calls_go_through_a_gateway_and_back(original, log, rerun, invoke):
    invoke("rerun", original, "--", *HAND_SERVER, "gateway", status=2)
    assert log() == []  # the gateway is not marked read-only
    found = rerun(original, "--allow", "lookup", quirks=["gateway"])
    assert log()[::2] == ["start lookup a", "start lookup b"]
    assert (found["calls"], found["changed_results"], found["new_errors"]) == (2, 0, 0)
    (through,) = json.loads(invoke("report", found["after"]["session"], "--json").stdout)["sessions"]
    assert [(call["tool"], call["inner_tool"]) for call in through["calls"]] == [("call_tool", "lookup")] * 2
    back = rerun(found["after"]["session"])
    assert (back["calls"], back["changed_results"], back["left_out"]) == (2, 0, [])

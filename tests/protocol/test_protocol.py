"""What a passive observer must get right, on recordings with exactly the traffic in question."""

import errno
import json
import os
import sys

import pytest

from mcpwatch.recording.writer import Destination, Writer
from tests.support.reports import column, faults, menu_tokens, report, reported, tokens
from tests.support.traffic import Http, Traffic, run, tool

A, B, C = tool("a"), tool("b", 40), tool("c", 60)


def text(words, **fields):
    return {"content": [{"type": "text", "text": words}], **fields}


def request(id, name="query", **params):
    return {"jsonrpc": "2.0", "id": id, "method": "tools/call", "params": {"name": name, **params}}


def reply(id, result):
    return {"jsonrpc": "2.0", "id": id, "result": result}


def notification(method, **params):
    return {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}


def test_ids_pair_by_type_and_by_who_asked(data):
    traffic = (
        Traffic().raw("c", request(0, "zero")).raw("c", request(7, "number")).raw("c", request("7", "string"))
    )
    traffic.raw("s", {"jsonrpc": "2.0", "id": 7, "method": "roots/list"}).raw("c", reply(7, {"roots": []}))
    traffic.raw("s", reply("7", text("a b c"))).raw("s", reply(7, text("a b"))).raw("s", reply(0, text("a")))
    session = report(traffic.save(data))
    assert (column(session, "result_tokens"), faults(session)) == ([1, 2, 3], {})
    assert column(session, "latency_ms") == pytest.approx([2100, 1500, 900], abs=0.01)


def test_a_batch_is_paired_element_by_element(data):
    traffic = Traffic().raw("c", [request(5, "one"), request(6, "two")])
    session = report(traffic.raw("s", [reply(6, text("a b")), reply(5, text("no", isError=True))]).save(data))
    assert (column(session, "outcome"), column(session, "result_tokens")) == (["error", "ok"], [1, 2])


def test_pages_make_one_menu_and_a_new_listing_replaces_it(data):
    traffic = Traffic().ask("tools/list", {}, {"tools": [A, B], "nextCursor": ""})
    traffic.ask("tools/list", {"cursor": ""}, {"tools": [B, C]}).ask(
        "tools/list", {"cursor": ""}, {"tools": [C]}
    )
    menu = report(traffic.save(data))["menu"]
    assert (menu["tools"], menu["tokens"], menu["complete"]) == (3, menu_tokens([A, B, C]), True)
    assert report(traffic.list([A]).list([A]).save(data))["menu"]["tokens"] == menu_tokens([A])


def test_an_unfinished_or_stuck_listing_is_incomplete_and_counts_no_tool_twice(data):
    traffic = Traffic().ask("tools/list", {}, {"tools": [A], "nextCursor": "2"})
    assert report(traffic.save(data))["menu"]["complete"] is False
    for _ in range(3):
        traffic.ask("tools/list", {"cursor": "2"}, {"tools": [B], "nextCursor": "2"})
    session = report(traffic.save(data))
    assert (session["menu"]["tokens"], session["menu"]["complete"]) == (menu_tokens([A, B]), False)
    assert "stuck-cursor" in faults(session)


def test_a_menu_that_was_never_listed_is_unknown(data):
    path = Traffic().call("query", {}).save(data)
    assert [report(path)["menu"][key] for key in ("tools", "tokens", "in_context")] == [None] * 3
    assert "— listed" in run("report", path).stdout


@pytest.mark.parametrize(
    ("reason", "outcome"), [("user", "cancelled"), ("Request timed out", "infrastructure")]
)
def test_a_late_reply_does_not_undo_a_cancellation(data, reason, outcome):
    traffic = Traffic().raw("c", request(5)).raw("c", notification("cancelled", requestId=5, reason=reason))
    session = report(traffic.raw("s", reply(5, text("too late"))).save(data))
    assert (column(session, "outcome"), column(session, "result_tokens")) == ([outcome], [None])
    assert (session["first_attempt_success"], session["intents_left_out"], faults(session)) == (None, 1, {})


@pytest.mark.parametrize("state", [{"requestState": "s1"}, {}])
def test_a_continuation_is_one_call_and_the_wait_for_input_is_not_latency(data, state):
    params = {"name": "drop", "arguments": {"table": "users"}}
    traffic = Traffic().ask(
        "tools/call", params, {"resultType": "input_required", "inputRequests": {"ok": {}}, **state}
    )
    traffic.time += 60
    session = report(
        traffic.ask("tools/call", params | state | {"inputResponses": {"ok": {}}}, text("a b")).save(data)
    )
    (call,) = session["calls"]
    assert (call["outcome"], call["result_tokens"], session["first_attempt_success"]) == ("ok", 2, 1)
    assert call["latency_ms"] == pytest.approx(600, abs=0.01)


def test_a_continuation_that_could_be_either_of_two_calls_is_left_unlinked(data):
    asks = {"resultType": "input_required", "requestState": "same"}
    traffic = Traffic().ask("tools/call", {"name": "drop"}, asks).ask("tools/call", {"name": "drop"}, asks)
    traffic.ask("tools/call", {"name": "drop", "requestState": "same"}, text("done"))
    assert column(report(traffic.save(data)), "outcome") == ["unknown", "unknown", "ok"]


def test_a_legacy_task_is_one_call_whose_payload_counts_once(data):
    traffic = Traffic().ask(
        "tools/call", {"name": "build", "task": {}}, {"task": {"taskId": "t", "status": "working"}}
    )
    traffic.ask("tasks/get", {"taskId": "t"}, {"taskId": "t", "status": "failed"})
    for _ in range(2):
        traffic.ask("tasks/result", {"taskId": "t"}, text("a b c", isError=True))
    session = report(traffic.save(data))
    assert (column(session, "outcome"), session["tokens"]["results"]) == (["error"], 3)


@pytest.mark.parametrize("pushed", [False, True])
def test_an_extension_task_can_complete_with_an_error(data, pushed):
    traffic = Traffic().ask(
        "tools/call", {"name": "build"}, {"resultType": "task", "taskId": "t", "status": "working"}
    )
    traffic.ask("tasks/get", {"taskId": "t"}, {"taskId": "t", "status": "working"})
    done = {"taskId": "t", "status": "completed", "result": text("a b", isError=True)}
    traffic.raw("s", notification("tasks", **done)) if pushed else traffic.ask(
        "tasks/get", {"taskId": "t"}, done
    )
    session = report(traffic.save(data))
    assert (column(session, "outcome"), column(session, "result_tokens")) == (["error"], [2])


def test_an_automatic_resend_is_not_a_retry(data):
    traffic = (
        Traffic().raw("c", request(5)).raw("s", {"id": 5, "error": {"code": -32020, "message": "mismatch"}})
    )
    session = report(traffic.list([A]).raw("c", request(9)).raw("s", reply(9, text("ok"))).save(data))
    assert (column(session, "outcome"), session["automatic_resends"], session["first_attempt_success"]) == (
        ["ok"],
        1,
        1,
    )


def test_five_failures_at_one_goal_are_one_intent_with_the_waste_summed(data):
    traffic = Traffic()
    for index, table in enumerate(["user", "usr", "User", "user_", "the_user"]):
        traffic.call("query", {"table": table}, f"Error: no such table {table}", error=index % 2 == 0)
    session = report(traffic.save(data))
    assert (column(session, "retry_of"), session["intents"]) == ([None, 0, 1, 2, 3], 1)
    assert session["tokens"]["waste"] == sum(
        column(session, "argument_tokens") + column(session, "result_tokens")
    )


def test_stray_lines_change_no_figure(data):
    clean = report(Traffic([A]).call("a", {}).save(data))
    noisy = (
        Traffic([A]).raw("s", "Server v2 ready").raw("s", "[INFO] up").raw("s", {"level": 30}).raw("e", "log")
    )
    session = report(noisy.call("a", {}).save(data))
    assert (faults(session), session["unreadable_lines"]) == ({"stray-output": 3}, 0)
    assert all(session[key] == clean[key] for key in ("menu", "tokens", "first_attempt_success"))


def test_resource_reads_and_prompts_are_counted_apart(data):
    traffic = Traffic().ask(
        "resources/read", {"uri": "a:b"}, {"contents": [{"uri": "a:b", "text": "one two three"}]}
    )
    messages = [{"role": "user", "content": {"type": "text", "text": "one two"}}]
    session = report(traffic.ask("prompts/get", {"name": "review"}, {"messages": messages}).save(data))
    assert (session["calls"], session["resources"]["calls"], session["prompts"]["result_tokens"]) == (
        [],
        1,
        2,
    )
    assert session["resources"]["result_tokens"] >= tokens("one two three")


def test_a_restarted_server_keeps_its_menu_and_the_repeat_is_an_infrastructure_retry(data):
    first = Traffic([A, B], group="agent").send("tools/call", {"name": "a", "arguments": {"id": 1}})
    first.raw("e", "out of memory").raw("end", {"by": "server", "status": 3}).save(data, ended=False)
    Traffic(group="agent", start=first.time + 1).call("a", {"id": 1}).save(data)
    session = report()
    assert column(session, "outcome") == ["infrastructure", "ok"]
    assert session["retries"] == {"corrective": 0, "infrastructure": 1}
    assert (session["menu"]["tokens"], [server["starts"] for server in session["servers"]]) == (
        menu_tokens([A, B]),
        [2],
    )
    assert "db: the server exited with status 3: out of memory" in run("report").stdout


def test_a_message_past_the_size_limit_is_marked_and_the_rest_is_read(data, monkeypatch):
    monkeypatch.setattr("mcpwatch.protocol.recording_parser.LARGEST_MESSAGE", 1000)
    session = report(Traffic().call("a", {}, "x" * 1000).call("b", {}).save(data))
    assert (column(session, "outcome"), session["unreadable_lines"]) == (["unknown", "ok"], 1)


def test_a_tee_that_its_client_killed_is_complete_unless_a_call_was_open(data):
    path = Traffic().call("a", {}).call("b", {}).save(data, ended=False)
    assert report(path)["state"] == "complete"
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))
    assert report(path)["state"] == "incomplete"


@pytest.mark.parametrize("room", [0, 1])
def test_a_disk_that_fills_between_two_records_leaves_the_recording_incomplete(room, data, monkeypatch):
    writer, write = Writer(Destination(), "stdio", {}, (None, None)), os.write
    writer.lines(b"c", b'{"jsonrpc":"2.0","method":"notifications/initialized"}')

    def write_what_fits(descriptor, content):
        if len(content) > room:
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(descriptor, content)

    with monkeypatch.context() as full_disk:
        full_disk.setattr(os, "write", write_what_fits)
        writer.lines(b"c", b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"a"}}')
    assert report(writer.path)["state"] == "incomplete"


def test_a_recording_cut_mid_line_is_read_up_to_the_cut(data):
    path = Traffic().call("a", {}).call("b", {}).save(data, ended=False)
    path.write_bytes(path.read_bytes()[:-20])
    session = report(path)
    assert (column(session, "outcome"), session["state"]) == (["ok", "unknown"], "incomplete")


@pytest.mark.parametrize(
    ("status", "session", "error", "reason", "outcome"),
    [
        (404, "s", {"id": None, "error": {"code": -32001, "message": "gone"}}, "done", "infrastructure"),
        (404, None, {"id": 1, "error": {"code": -32601, "message": "no such method"}}, "done", "error"),
        (502, None, None, "upstream", "infrastructure"),
        (200, None, None, "client", "cancelled"),
        (200, "s", None, "client", "unknown"),
    ],
)
def test_how_an_http_exchange_ends_its_call(tmp_path, status, session, error, reason, outcome):
    http = Http().open(request(1), status, session)
    (http.add("s", error) if error else http).close(reason)
    assert column(report(http.save(tmp_path)), "outcome") == [outcome]


def test_a_reply_on_a_resumed_stream_arrives_once(tmp_path):
    http = Http().open(request(1), session="s").close("upstream")
    for _ in range(2):
        http.open(session="s").add("event", {"id": "e1"}).add("s", reply(1, text("a b"))).close()
    session = report(http.save(tmp_path))
    assert (column(session, "outcome"), faults(session)) == (["ok"], {})


def test_a_call_sent_again_after_signing_in_is_one_call(tmp_path):
    http = Http().open(request(1), 401).close().open(request(1)).add("s", reply(1, text("a"))).close()
    session = report(http.save(tmp_path))
    assert (column(session, "outcome"), session["automatic_resends"]) == (["ok"], 1)


def test_a_listening_tee_splits_by_client(tmp_path):
    http = Http()
    for client in ("one", "two", "one"):
        http.open(request(1, client), client=client).add("s", reply(1, text("a"))).close()
    assert [column(each, "tool") for each in reported(http.save(tmp_path))] == [["one", "one"], ["two"]]


def test_a_call_sent_again_in_a_new_http_session_is_one_call_of_one_session(tmp_path):
    hello = {"id": 0, "method": "initialize", "params": {}}
    http = Http().open(request(1), 404, session="old").close()
    http.open(hello, client="two").add("s", reply(0, {})).close()
    http.open(request(1), session="new", client="two").add("s", reply(1, text("a"))).close()
    session = report(http.save(tmp_path))
    assert (column(session, "outcome"), session["automatic_resends"]) == (["ok"], 1)


def test_a_handshake_refused_for_want_of_a_sign_in_is_not_a_session(tmp_path):
    http = Http().open({"id": 0, "method": "initialize"}, 401).add("s", {"error": "invalid_token"}).close()
    http.open(request(1), client="two").add("s", reply(1, text("a"))).close()
    assert column(report(http.save(tmp_path)), "outcome") == ["ok"]


@pytest.mark.parametrize(("reason", "outcome"), [("upstream", "infrastructure"), ("client", "cancelled")])
def test_calls_end_with_the_stream_of_an_http_sse_session(tmp_path, reason, outcome):
    http = Http().open().add("status", {"status": 200, "session": "s"})
    http.open(request(1), 202, session="s").close()
    http.stream = 1
    assert column(report(http.close(reason).save(tmp_path)), "outcome") == [outcome]


@pytest.mark.parametrize("meta", ["text", {"progressToken": {}}])
def test_odd_metadata_loses_neither_a_call_nor_its_reply(tmp_path, meta):
    http = Http().open(request(1, _meta=meta)).add("s", reply(1, text("a b", _meta="text"))).close()
    assert column(report(http.save(tmp_path)), "result_tokens") == [2]


def test_a_reply_of_the_wrong_shape_ends_its_call(data, monkeypatch):
    monkeypatch.setattr("mcpwatch.recording.liveness.is_live", lambda path: True)
    session = report(Traffic().ask("tools/call", {"name": "query"}, "text").save(data, ended=False))
    assert (column(session, "outcome"), session["unreadable_lines"]) == (["unknown"], 1)


def test_instructions_are_unknown_until_the_server_has_been_asked(data, tmp_path):
    http = Http().open({"id": 1, "method": "tools/list"}).add("s", reply(1, {"tools": [A]})).close()
    assert report(http.save(tmp_path))["menu"]["instruction_tokens"] is None
    assert report(Traffic([A]).save(data))["menu"]["instruction_tokens"] == 0


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="later versions can go this deep")
def test_a_schema_too_deep_to_respell_leaves_the_menu_in_context_unknown(data):
    deep = tool("a", inputSchema=json.loads('{"items":[' * 400 + "]}" * 400))
    menu = report(Traffic([deep], client="codex-mcp-client").call("a", {}).save(data))["menu"]
    assert (menu["tokens"], menu["in_context"]) == (menu_tokens([deep]), None)


def test_a_call_is_no_retry_of_one_that_was_still_running_when_the_tee_was_killed(data):
    session = report(Traffic().raw("c", request(5)).raw("c", request(6)).save(data, ended=False))
    assert (column(session, "outcome"), column(session, "retry_of")) == (["unknown"] * 2, [None] * 2)

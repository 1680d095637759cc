import json
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import msgspec
import pytest

from mcpwatch.findings.collect import findings_of
from mcpwatch.findings.record import record_of
from mcpwatch.sessions.store import SessionStore
from tests.support.traffic import Traffic, prose, run, tool

SMALL = [tool("query", arguments=("table", "limit")), tool("ping")]
SERVER = """
import json, sys
print("db ready", flush=True)
for line in sys.stdin:
    request = json.loads(line)
    failed = request["params"]["arguments"]["table"].endswith("_")
    result = {"content": [{"type": "text", "text": "no such table" if failed else "3 rows"}], "isError": failed}
    print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
"""


def walk(traffic, calls):
    for number in range(calls):
        traffic.call("query", {"table": f"t{number}"}, f"row {number}")
    return traffic


def fumble(traffic, table, error="no such table: {}"):
    traffic.call("query", {"table": table[:-1], "limit": 5}, error.format(table[:-1]), error=True)
    return traffic.call("query", {"table": table, "limit": 5}, "3 rows")


def test_a_healthy_setup_gets_none(mcpwatch, data):
    for _ in range(6):
        walk(Traffic(SMALL), 12).save(data)
    assert mcpwatch("findings").stdout == "Nothing to change in 6 sessions.\n"


def test_through_a_real_tee(mcpwatch):
    calls = [
        {
            "jsonrpc": "2.0",
            "id": id,
            "method": "tools/call",
            "params": {"name": "q", "arguments": {"table": table}},
        }
        for id, table in enumerate(["users_", "stock", "prices_", "labels"])
    ]
    mcpwatch(
        "tee",
        "--name",
        "db",
        "--",
        sys.executable,
        "-c",
        SERVER,
        input="".join(json.dumps(each) + "\n" for each in calls),
    )
    shown = mcpwatch("findings").stdout
    assert "1. db.q often fails at the first attempt" in shown
    assert "“db ready”" in shown
    assert "#0 #2" in shown


@pytest.mark.parametrize(
    ("sessions", "calls", "size", "fires"),
    [(3, 1, 600, True), (1, 10, 600, True), (2, 4, 600, False), (3, 1, 450, False), (3, 0, 600, False)],
)
def test_unused_tools(found, data, sessions, calls, size, fires):
    for _ in range(sessions):
        walk(Traffic([SMALL[0], tool("backup", size), tool("vacuum", size)]), calls).save(data)
    findings = found("unused-tools")
    assert len(findings) == fires
    if fires:
        assert findings[0]["fixes"][0]["paste"] == "backup, vacuum"
        assert findings[0]["provenance"] == "estimated"
        assert 1100 * sessions < findings[0]["tokens"] < 1200 * sessions
        walk(Traffic(SMALL), 1).save(data)
        assert found() == [findings[0] | {"resolved": True}]


def test_a_tool_called_in_any_session_is_used(found, data):
    menu = [SMALL[0], tool("backup", 900), tool("vacuum", 900)]
    Traffic(menu).call("backup", {}).save(data)
    walk(Traffic(menu), 12).save(data)
    pasted = {each["kind"]: each["fixes"][0]["paste"] for each in found()}
    assert pasted == {"unused-tools": "vacuum", "occasional-tools": "backup"}


def test_unused_tools_of_a_server_whose_menu_differs_between_sessions(found, data):
    for number, (used, unused) in enumerate([("read", "backup"), ("write", "vacuum")]):
        traffic = Traffic([tool(used), tool(unused, 1500 - 300 * number)], client="copilot-cli")
        for id in range(6):
            traffic.call(used, {"id": f"{id}"}, prose(5, id))
        traffic.save(data)
    (finding,) = found("unused-tools")
    assert finding["fixes"][0]["paste"] == '"tools": ["read", "write"]'
    assert 1400 < int(finding["evidence"].split("up to ")[1].split()[0].replace(",", "")) < 1600


def test_heavy_definition(found, data):
    Traffic([tool("query", 950)]).save(data)
    assert found() == []
    Traffic([tool("query", 1500)]).save(data)
    (finding,) = found("heavy-definition")
    assert "its description" in finding["fix"]
    assert 850 < finding["tokens"] < 1000


@pytest.mark.parametrize(
    ("client", "menus", "said"),
    [
        ("script", [SMALL[::-1]], "another order 1 time"),
        ("script", [[SMALL[0], tool("ping", 30)], SMALL], "2 listings in mid-session changed ping"),
        ("script", [[*SMALL, tool("more")]], None),
        ("script", [SMALL, SMALL, SMALL], None),
        ("claude-code", [SMALL[::-1], SMALL], None),
    ],
)
def test_menu_churn(found, data, client, menus, said):
    traffic = Traffic(SMALL, client=client).call("ping", {"id": "first"})
    for number, menu in enumerate(menus):
        traffic.list(menu).call("query", {"table": f"t{number}"})
    traffic.save(data)
    assert [said in each["evidence"] for each in found("menu-churn")] == [True] * bool(said)


@pytest.mark.parametrize(("gap", "fires"), [(600, True), (7200, False)])
def test_another_order_in_the_next_session_matters_while_the_cache_lasts(found, data, gap, fires):
    start = time.time() - 9000
    walk(Traffic(SMALL, start=start), 1).save(data)
    walk(Traffic(SMALL[::-1], start=start + gap), 1).save(data)
    assert len(found("menu-churn")) == fires


def test_oversize_results(found, data):
    Traffic(SMALL).call("query", {"table": "a"}, prose(9_500)).save(data)
    assert found() == []
    path = walk(Traffic(SMALL), 1).call("query", {"table": "b"}, prose(12_000)).save(data)
    (finding,) = found()
    size = json.loads(run("report", "--json", path).stdout)["sessions"][0]["calls"][1]["result_tokens"]
    assert (finding["kind"], finding["tokens"]) == ("oversize-results", size - 5000)
    assert finding["calls"] == [{"session": path.stem, "n": 1}]
    assert "When you call query (db), set limit low." in finding["fix"]


def test_a_withheld_result_is_priced_by_what_the_model_got(found, data):
    traffic = Traffic(SMALL, client="claude-code")
    for table in ("orders", "labels", "issues", "prices"):
        traffic.call("query", {"table": table}, prose(30_000, table))
    traffic.save(data)
    (finding,) = found()
    assert "withheld 4" in finding["evidence"]
    assert finding["tokens"] < 4 * 500


def test_retry_prone_names_the_argument_and_the_usual_error(found, data):
    traffic = fumble(Traffic(SMALL), "stocks", "Error: locked")
    for table in ("users", "orders"):
        fumble(traffic, table, "no such table '{}' \x1b[31m[/x] password=hunter2")
    traffic.call("ping", {}).call("query", {"table": "labels", "limit": 1}).save(data)
    for _ in ("cold", "from the cache"):
        (finding,) = found()
        assert "1 of 4 first attempts worked" in finding["evidence"]
        assert "most often corrected is table (3 of 3 retries)" in finding["evidence"]
        assert r"“no such table 'order' \x1b[31m[/x] password=[masked]”" in finding["evidence"]
        assert [call["n"] for call in finding["calls"]] == [0, 1, 2, 3, 4, 5]
    waste = json.loads(run("report", "--json").stdout)["sessions"][0]["tokens"]["waste"]
    assert finding["tokens"] == waste
    assert "[/x]" in run("findings").stdout


@pytest.mark.parametrize(
    ("clean", "error"), [(6, "no such table {}"), (0, "no such table {}"), (2, "503 Service Unavailable")]
)
def test_retry_prone_near_misses(found, data, clean, error):
    fumble(fumble(walk(Traffic(SMALL), clean), "users", error), "orders", error).save(data)
    assert found() == []


@pytest.mark.parametrize(
    ("result", "table", "said"),
    [
        (lambda n: prose(600), lambda n: "a", "3 got exactly"),
        (lambda n: f"{prose(600)}\nat {n}", lambda n: "a", "3 got nearly"),
        (lambda n: prose(600, n), lambda n: "a", None),
        (lambda n: prose(600), lambda n: f"t{n}", None),
        (lambda n: prose(300), lambda n: "a", None),
    ],
)
def test_repeated_results(found, data, result, table, said):
    traffic = Traffic(SMALL)
    for number in range(4):
        traffic.call("query", {"table": table(number)}, result(number))
    traffic.save(data)
    findings = found("repeated-results")
    assert [said in each["evidence"] for each in findings] == [True] * bool(said)
    if said:
        assert findings[0]["provenance"] == ("computed" if "exactly" in said else "estimated")
        assert 1600 < findings[0]["tokens"] + findings[0]["shared"] < 1850


def test_the_same_result_in_another_session_is_no_repeat(found, data):
    for _ in range(4):
        Traffic(SMALL).call("query", {}, prose(900)).save(data)
    assert found() == []


CALL = {"name": "ping", "arguments": {}}
COUNTED = tool("count", outputSchema={"type": "object", "properties": {"n": {"type": "integer"}}})


@pytest.mark.parametrize(
    ("fault", "near_miss", "said"),
    [
        (lambda t: t.raw("s", "Listening"), lambda t: t.raw("e", "Listening"), "stdout"),
        (
            lambda t: t.raw("s", {"jsonrpc": "2.0"}),
            lambda t: t.raw("s", {"jsonrpc": "2.0", "method": "x"}),
            "Invalid",
        ),
        (lambda t: t.raw("s", '{"jsonrpc":"2.0","id'), lambda t: t.raw("s", ""), "not valid JSON"),
        (
            lambda t: t.send("tools/call", CALL).call("query", {}),
            lambda t: t.send("tools/call", CALL),
            "unanswered",
        ),
        (
            lambda t: t.send("tools/call", CALL, 9).send("tools/call", CALL, 9),
            lambda t: t.send("tools/call", CALL, 9).send("tools/call", CALL, "9"),
            "used twice",
        ),
        (
            lambda t: t.raw("s", {"jsonrpc": "2.0", "id": 1, "result": {}}),
            lambda t: t.raw("s", {"jsonrpc": "2.0", "id": 1, "method": "ping"}),
            "no request is waiting",
        ),
        (
            lambda t: [
                t.ask("tools/list", at, {"tools": SMALL, "nextCursor": "a"}) for at in ({}, {"cursor": "a"})
            ],
            lambda t: t.ask("tools/list", {}, {"tools": SMALL, "nextCursor": "a"}),
            "never ends",
        ),
        (
            lambda t: t.list([tool("a", inputSchema={"type": "array"})]),
            lambda t: t.list([tool("a")]),
            "not an object",
        ),
        (
            lambda t: t.list([COUNTED]).call("count", {}, structuredContent={"n": "hunter2"}),
            lambda t: t.list([COUNTED]).call("count", {}, structuredContent={"n": 2}),
            "“$.n” fails “type: integer”",
        ),
        (
            lambda t: t.list([COUNTED]).call("count", {}),
            lambda t: t.list([COUNTED]).call("count", {}, "Error: no", error=True),
            "no structuredContent",
        ),
    ],
)
def test_protocol(found, data, fault, near_miss, said):
    for act, expected in ((near_miss, 0), (fault, 1)):
        traffic = Traffic()
        act(traffic)
        findings = found("protocol", traffic.save(data))
        assert len(findings) == expected
    assert said in findings[0]["title"] + findings[0]["evidence"]
    assert findings[0]["tokens"] is None
    assert "hunter2" not in findings[0]["evidence"]


def test_a_schema_that_cannot_be_applied_is_passed_over_and_never_fetched(found, data):
    asked = []

    class Schemas(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_error(404)

    with HTTPServer(("127.0.0.1", 0), Schemas) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        remote = {"$ref": f"http://127.0.0.1:{server.server_port}/schema.json"}
        for schema in (remote, {"type": "nothing"}, {"$ref": "#"}, {"pattern": "("}, {"$schema": 3}):
            Traffic([tool("a", outputSchema=schema)]).call("a", {}, structuredContent="text").save(data)
        assert found() == []
        server.shutdown()
    assert asked == []


def test_since(found, data):
    Traffic(start=time.time() - 3 * 86400).raw("s", "banner").save(data)
    assert found(None, "--since", "4d")
    assert not found(None, "--since", "2d")
    assert "No session was active" in run("findings", "--since", "2d").stdout
    assert "is not an age" in run("findings", "--since", "soon", status=2).stderr


def test_sessions_are_left_as_they_were_and_their_files_may_be_gone(data):
    path = fumble(fumble(walk(Traffic(SMALL), 2), "users"), "orders").raw("s", "banner").save(data)
    store = SessionStore()
    sessions = store.sessions()
    before = msgspec.msgpack.encode(sessions)
    path.unlink()
    assert [
        each.kind for each in findings_of(store, [record_of(each, store.config) for each in sessions])
    ] == ["retry-prone", "protocol"]
    assert msgspec.msgpack.encode(sessions) == before


def test_reruns_and_probes_add_nothing_to_a_saving(found, data):
    def record(calls, **labels):
        traffic = Traffic([tool("dump", 2_000)], **labels)
        for _ in range(calls):
            traffic.call("dump", {}, prose(12_000))
        traffic.save(data)

    record(3)
    before = {finding["kind"]: finding["tokens"] for finding in found()}
    assert before.keys() == {"heavy-definition", "oversize-results", "repeated-results"}
    record(3, counterfactual="rerun")
    record(0)
    assert {finding["kind"]: finding["tokens"] for finding in found()} == before

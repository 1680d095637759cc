import json
from copy import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpwatch.metrics.arguments import describe
from mcpwatch.model import Call, Outcome, Result
from mcpwatch.retries.features import features
from mcpwatch.retries.links import find_link, shipped_weights
from mcpwatch.retries.outcomes import judge
from mcpwatch.retries.wording import cues_in
from tests.support import reports
from tests.support.traffic import Traffic
from tests.support.transcripts import ClaudeCodeChat

FINE = "Here is a full answer. " * 20
BROKE = "Error: it broke"
INVALID = "Error: invalid arguments"
MISSING = "Error: not found"
TIMEOUT = "Error: timed out"
NOTHING = "No results found"
TOO_LARGE = "<persisted-output>"


def step(text=FINE, tool="tool", call=None, **arguments):
    """A call's result, its arguments, and in `call` any of its own fields."""
    return text, tool, arguments, call or {}


OTHER_TOOL = step(tool="other")


def session(*steps, turns=True, pause=2.0, repeats_are_normal=False):
    calls = []
    for n, (text, tool, arguments, fields) in enumerate(steps):
        _, kept, digest = describe(arguments)
        fields = {"server": "server", "started": n * pause, "turn": str(n) if turns else None} | fields
        call = Call(kind="tool", tool=tool, arguments=kept, argument_digest=digest, n=n, **fields)
        calls.append(call)
        call.retry = find_link(calls, repeats_are_normal)
        call.server_result = call.server_result or judge(text, call.started + pause / 2, flagged=False)
    return calls


def links(*steps, **options):
    return {call.n: call.retry.of for call in session(*steps, **options) if call.retry}


CLIENTS = pytest.mark.parametrize(
    "client",
    [{}, {"turns": False}, {"turns": False, "pause": 0.001}],
    ids=["transcript", "wire", "scripted"],
)
SCRIPT = "() => { const rows = document.querySelectorAll('.facts tr'); return rows[0].textContent }"
OTHER_SCRIPT = (
    "() => { const rows = [...document.querySelectorAll('tr')]; return rows.map(r => r.textContent) }"
)

RETRIES = {
    "a value of the right type": [step(BROKE, a="one", b=2), step(a=1, b=2)],
    "a missing argument added": [step(INVALID, a=1), step(a=1, b=2)],
    "a misspelt name": [step(MISSING, table="user"), step(table="users")],
    "fewer words, whatever the name": [step(NOTHING, about="refund policy"), step(about="refund")],
    "a typo": [step(MISSING, city="Olso"), step(city="Oslo")],
    "another id for a wrong one": [step(MISSING, id=999), step(id=12)],
    "a wholly different value": [step(INVALID, date="the day after next"), step(date="2026-03-01")],
    "a rejected position": [step("Error: invalid cursor", cursor="abc"), step(cursor="xyz")],
    "a rejected action": [step("Error: unknown action", action="fetch", id=1), step(action="get", id=1)],
    "a wider search": [step(NOTHING, near="Oslo", radius=5), step(near="Oslo", radius=50)],
    "a search with fewer words": [step("[]", query="red teapot with lid"), step(query="red teapot")],
    "a search in Chinese": [step("[]", keyword="红色陶瓷茶壶"), step(keyword="陶瓷茶壶")],
    "a search inside an object": [step("[]", params={"q": "red teapot lid"}), step(params={"q": "teapot"})],
    "a smaller page": [step(TOO_LARGE, project="shop", limit=100), step(project="shop", limit=10)],
    "a filter on too much": [step(TOO_LARGE, project="shop"), step(project="shop", label="bug")],
    "a longer wait": [step(TIMEOUT, host="a", timeout=5), step(host="a", timeout=60)],
    "another selector": [step(TIMEOUT, selector="#go"), step(selector=".submit")],
    "a long text, corrected": [step(BROKE, body="some words " * 900 + "x"), step(body="some words " * 900)],
}
NOT_RETRIES = {
    "a repeated success": [step(id=1)] * 3,
    "polls for nothing yet": [step("[]", queue="jobs")] * 3,
    "pages": [step(query="teapot"), step(query="teapot", page=2), step(query="teapot", page=3)],
    "pages too large to show": [step(TOO_LARGE, limit=99), step(TOO_LARGE, limit=99, cursor="abc")],
    "the page after a failed one": [step(BROKE, page="2"), step(page="3")],
    "missing ids": [step(MISSING, id=7), step(MISSING, id=8), step(id=30)],
    "numbers, one failing": [step(n=1), step(INVALID, n=2), step(n=3)],
    "paths, one missing": [step(path="src/app.py"), step(MISSING, path="src/cli.py"), step(path="src/db.py")],
    "messages, one failing": [
        step(BROKE if w == "Bo" else FINE, message=f"say hi to {w}") for w in ("Al", "Bo", "Cy")
    ],
    "ids, then an option too": [step(id=40), step(BROKE, id=31), step(id=17, limit=5)],
    "two tools in a loop": [step(id=1), OTHER_TOOL, step(BROKE, id=2), OTHER_TOOL, step(id=3)],
    "one search for each city": [step(query=f"rain in {city} today") for city in ("Oslo", "Lima")],
    "exploring a database": [step(query="SELECT * FROM a"), step(query="SELECT id, name FROM a LIMIT 5")],
    "inserts": [step("[]", sql="INSERT INTO a VALUES ('x')"), step("[]", sql="INSERT INTO b VALUES (1, 2)")],
    "actions that answer nothing": [step("", note="buy the milk"), step("", note="buy the milk and eggs")],
    "scripts that act": [step("Ran successfully", code=SCRIPT), step(code=OTHER_SCRIPT)],
    "another action": [step(BROKE, action="click", id=1), step(action="scroll", id=1)],
    "an unrelated command": [step(BROKE, command="make all -j4"), step(command="ls -l /tmp")],
    "a new look at too much": [step(TOO_LARGE), OTHER_TOOL, step(TOO_LARGE)],
    "another tool": [step(BROKE, id=1), step(tool="other", id=1)],
    "another server": [step(BROKE, id=1), step(id=1, call={"server": "other"})],
    "another agent": [step(BROKE, id=1), step(id=1, call={"agent": "helper"})],
    "a sibling": [step(BROKE, id=1, call={"turn": "a"}), step(id=1, call={"turn": "a"})],
    "sent before the failure": [step(BROKE, id=1), step(id=1, call={"started": 0.0})],
    "long after": [step(BROKE, id=1), *[OTHER_TOOL] * 24, step(id=1)],
}


@CLIENTS
@pytest.mark.parametrize("name", RETRIES)
def test_corrective_retries(name, client):
    link = session(*RETRIES[name], **client)[1].retry
    assert (link.of, link.infrastructure) == (0, False)


@CLIENTS
@pytest.mark.parametrize("name", NOT_RETRIES)
def test_what_is_not_a_retry(name, client):
    assert links(*NOT_RETRIES[name], **client) == {}


@pytest.mark.parametrize(
    "steps",
    [
        [step(query="teapot", limit=5), step(query="teapot", limit=50)],
        [step(station="Oslo", limit=1), step(station="Oslo")],
    ],
)
def test_a_success_is_redone_only_by_a_client_that_had_time_to_read_it(steps):
    assert links(*steps) == links(*steps, turns=False) == {1: 0}
    assert links(*steps, turns=False, pause=0.001) == {}


@CLIENTS
def test_five_failures_at_one_goal_are_one_chain(client):
    chain = {1: 0, 2: 1, 3: 2, 4: 3}
    assert links(*[step(BROKE, id=1)] * 5, **client) == chain
    assert links(*[step(INVALID, a=word) for word in ("one", "uno", "eins", "un", "1")], **client) == chain


@CLIENTS
def test_a_fix_stands_out_from_a_walk(client):
    walk = step(path="src/app.py"), step(MISSING, path="src/cli.py")
    assert links(*walk, step(path="src/tools/cli.py"), **client) == {2: 1}


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("", {}),
        ("That didn't find what I need. Let me try a broader search instead:", {1: 0}),
        ("Great! Now let me also look for the next item.", {}),
    ],
)
def test_the_agents_words_decide_a_second_search(words, expected):
    again = step(query="papers on agents in browsers", call={"cues": cues_in(words)})
    assert links(step(query="web agents"), again) == expected


def test_a_link_after_a_success_is_only_likely():
    assert session(*RETRIES["a wider search"])[1].retry.likely
    assert not session(*RETRIES["a misspelt name"])[1].retry.likely


def test_the_weights_name_exactly_the_features():
    earlier, call = session(step(BROKE, id=1), step(id=5, call={"cues": cues_in("Again.")}))
    assert features(call, earlier, 1, [earlier]).keys() == shipped_weights().keys()


def test_each_failed_sibling_gets_its_own_retry():
    failures = [step(BROKE, city=city, days="two", call={"turn": "a"}) for city in ("Oslo", "Lima", "Pune")]
    fixes = [step(city=city, days=2, call={"turn": "b"}) for city in ("Oslo", "Lima", "Pune")]
    assert links(*failures, *fixes) == {3: 0, 4: 1, 5: 2}


def test_the_same_arguments_after_an_outage_are_an_infrastructure_retry():
    assert session(step(TIMEOUT, a=1, b=2), step(b=2, a=1))[1].retry.infrastructure
    after_cancelling = session(step(a=1, call={"server_result": Result(1.0, Outcome.CANCELLED)}), step(a=1))[
        1
    ]
    assert not after_cancelling.retry.infrastructure
    assert not session(step(BROKE, a=1), step(a=1))[1].retry.infrastructure


def test_a_result_that_the_client_withheld_can_be_retried():
    withheld = {"model_result": Result(1.0, Outcome.OVERSIZE)}
    assert links(step(limit=100, call=withheld), step(limit=10)) == {1: 0}


def test_a_link_gives_its_reason_and_names_but_no_values():
    link = session(step(BROKE, table="secret", limit=5), step(table="secrets", limit=5))[1].retry
    assert (link.reason, link.changed) == ("it failed, and one argument changed", ("table",))
    link = session(step(NOTHING, filter={"a": 1, "b": 2}, limit=3), step(filter={"a": 1}, limit=30))[1].retry
    assert (link.reason, link.changed) == ("it found nothing, and 2 arguments changed", ("limit", "filter"))


def test_where_repeats_are_normal_only_a_corrected_error_is_a_retry():
    assert links(*[step(BROKE, id=1)] * 3, repeats_are_normal=True) == {}
    assert links(*RETRIES["a wider search"], repeats_are_normal=True) == {}
    assert links(*RETRIES["a misspelt name"], repeats_are_normal=True) == {1: 0}


ANY_STEP = st.builds(
    lambda text, arguments, turn: (text, "tool", arguments, {"turn": turn}),
    st.sampled_from([FINE, BROKE, MISSING, TIMEOUT, NOTHING, TOO_LARGE, ""]),
    st.dictionaries(
        st.sampled_from(["query", "page", "limit", "id", "code", "\ud800"]),
        st.sampled_from([None, True, 1, 2, 0.5, "", "2", "²", "a b", "a b c", "x/1", [1], {}, {"q": "a"}]),
        max_size=2,
    ),
    st.sampled_from([None, "a", "b"]),
)


@given(st.lists(ANY_STEP, min_size=5, max_size=40))
def test_links_are_single_and_do_not_depend_on_what_came_later(steps):
    live = session(*steps)
    finished = [copy(call) for call in live]
    assert [find_link(finished[: call.n + 1], False) for call in finished] == [call.retry for call in live]
    targets = [call.retry.of for call in live if call.retry]
    assert len(targets) == len(set(targets))


def report(mcpwatch, folder, turns):
    """The report on a Claude Code transcript of these turns, each a list of (tool, arguments, result)."""
    rows = [{"type": "system", "subtype": "init", "model": "claude-sonnet-4-6", "tools": []}]
    for number, turn in enumerate(turns):
        uses, results = [], []
        for tool, arguments, text in turn:
            use_id = f"toolu_{number}_{len(uses)}"
            uses.append({"type": "tool_use", "id": use_id, "name": f"mcp__lab__{tool}", "input": arguments})
            results.append({"type": "tool_result", "tool_use_id": use_id, "content": text})
        rows.append(
            {"type": "assistant", "message": {"id": f"msg_{number}", "role": "assistant", "content": uses}}
        )
        rows.append({"type": "user", "message": {"role": "user", "content": results}})
    path = folder / "transcript.jsonl"
    path.write_text("".join(json.dumps(row | {"session_id": "one"}) + "\n" for row in rows))
    return json.loads(mcpwatch("report", path, "--json").stdout)["sessions"][0]


def test_the_report_counts_the_two_kinds_of_retry_apart(mcpwatch, tmp_path):
    turns = [
        [("echo", {"message": "hi"}, "Echo: hi")],
        [("sum", {"a": "one", "b": 2}, INVALID)],
        [("sum", {"a": 1, "b": 2}, "3")],
        [("echo", {"message": "p1"}, BROKE), ("echo", {"message": "p2"}, "Echo: p2")],
        [("weather", {"city": "Oslo"}, TIMEOUT)],
        [("weather", {"city": "Oslo"}, "rain")],
    ]
    found = report(mcpwatch, tmp_path, turns)
    assert [call["retry_of"] for call in found["calls"]] == [None, None, 1, None, None, None, 5]
    assert found["retries"] == {"corrective": 1, "infrastructure": 1}
    assert found["first_attempt_success"] == 0.5


def test_the_config_teaches_the_report(mcpwatch, tmp_path, data):
    turns = [[("ask", {"id": 1}, "NOPE")]] * 2 + [[("poll", {"id": 1}, BROKE)]] * 2
    untaught = report(mcpwatch, tmp_path, turns)
    assert [call["retry_of"] for call in untaught["calls"]] == [None, None, None, 2]
    data.mkdir(exist_ok=True)
    config = '[tools."lab.ask"]\nfailure = "^NOPE"\n[tools."po*"]\nrepeats_are_normal = true\n'
    (data / "config.toml").write_text(config)
    taught = report(mcpwatch, tmp_path, turns)
    assert [call["retry_of"] for call in taught["calls"]] == [None, 0, None, None]
    assert taught["calls"][0]["outcome"] == "error"


REFUSAL = "The user doesn't want to proceed with this tool use. The tool use was rejected."


def test_a_refused_call_is_not_an_attempt(home):
    chat = (
        ClaudeCodeChat()
        .call("desk", "edit", {"id": 7}, REFUSAL, error=True)
        .call("desk", "edit", {"id": 7}, "ok")
    )
    chat.call("db", "query", {"table": "user"}, MISSING).call(
        "db", "query", {"table": "users"}, REFUSAL, error=True
    )
    found = reports.report(chat.call("db", "query", {"table": "users"}, "3 rows").finish().save(home))
    assert reports.column(found, "retry_of") == [None, None, None, None, 2]
    assert (found["intents"], found["intents_left_out"], found["first_attempt_success"]) == (2, 0, 0.5)


def test_going_back_to_a_value_that_worked_is_a_retry():
    good, click = step("Uploaded.", paths=["/home/user/shop/list.txt"]), step("Clicked.", tool="click")
    denied = step("Error: File access denied", paths=["/var/spool/upload-list.txt"])
    assert links(good, click, good, click, denied, good) == {5: 4}


@pytest.mark.parametrize("is_recorded", [False, True])
def test_the_report_reads_the_agents_words_and_keeps_none(home, data, is_recorded):
    def second_search(words):
        chat, traffic = (
            ClaudeCodeChat(words[:3], start=1.7e9),
            Traffic(server="web", client="claude-code", start=1.7e9),
        )
        for query in ("web agents", "papers on agents in browsers"):
            use = {
                "type": "tool_use",
                "id": chat.next_id(),
                "name": "mcp__web__search",
                "input": {"query": query},
            }
            chat.reply([{"type": "text", "text": words}, use]).answer(FINE)
            traffic.call("search", {"query": query}, FINE, meta={"claudecode/toolUseId": use["id"]})
        folder = home / chat.conversation
        chat.finish().write(folder / "chat.jsonl")
        if is_recorded:
            traffic.save(folder)
        call = reports.report(folder)["calls"][1]
        assert bool(call["on_wire"]) == is_recorded
        return call

    redone = second_search("That didn't find the zebra. Let me try a broader search instead:")
    assert (redone["retry_of"], redone["retry_likely"]) == (0, True)
    assert second_search("Great! Now let me look for papers.")["retry_of"] is None
    assert not any(b"zebra" in path.read_bytes() for path in data.glob("cache/*"))

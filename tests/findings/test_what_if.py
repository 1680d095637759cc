import json
import random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpwatch.findings.diffs import UNCHANGED, apply_diff, make_diff
from mcpwatch.metrics.session import metrics_of
from mcpwatch.sessions.payloads import Payloads
from mcpwatch.sessions.store import SessionStore
from mcpwatch.whatif.arms import what_if
from mcpwatch.whatif.reprice_results import diffed, minify
from mcpwatch.whatif.setups import SETUPS
from mcpwatch.whatif.trimming import compact_signature, without_descriptions
from tests.support.traffic import Traffic, prose, run, tool
from tests.support.transcripts import ClaudeCodeChat

MENU = [tool(f"t{number}", 200, arguments=[f"field{at}" for at in range(8)]) for number in range(10)]
for each in MENU:
    each["description"] = f"Reads things. {each['description']}"
ROWS = [{"id": number, "note": prose(9, number)} for number in range(30)]


def compared(*arguments):
    return {arm["name"]: arm for arm in json.loads(run("compare", "--json", *arguments).stdout)["arms"]}


def menu_of(arm):
    return arm["menu_in_context"] or arm["menu_offered"]


def work(call):
    call("t0", {"table": "user"}, "no such table", True)
    for _ in range(3):
        call("t0", {"table": "users"}, json.dumps(ROWS, indent=2), False)
    call("t1", {}, "done", False)


@pytest.fixture(params=["unknown client", "transcript"])
def workload(request, data, home):
    if request.param == "transcript":
        chat = ClaudeCodeChat().load("db", MENU)
        work(lambda *call: chat.call("db", *call))
        return chat.finish(cost=0.5).save(home)
    traffic = Traffic(MENU, verdict="pass")
    work(traffic.call)
    return traffic.save(data)


def test_a_what_if_with_nothing_named_or_labelled_reprices_the_latest_session(workload):
    arms = compared("--what-if=used-tools")
    assert list(arms) == ["recorded", "used-tools"]
    assert menu_of(arms["used-tools"]) < menu_of(arms["recorded"]) / 4


def test_each_setup_is_a_counterfactual_arm_with_menu_and_results_apart(workload):
    arms = compared(f"base={workload}", *(f"--what-if={name}" for name in SETUPS))
    base = arms.pop("base")
    assert list(arms) == list(SETUPS)
    for arm in arms.values():
        assert arm["verdict"] == "counterfactual"
        nothing = ("completion_rate", "first_attempt_success", "corrective_retries_per_run")
        assert [arm[key] for key in nothing] == [None] * 3
        assert (arm["cost_per_run"] is None) == (base["cost_per_run"] is None)
    count = SessionStore().counter().count_now
    pretty, small, unchanged = count(
        [json.dumps(ROWS, indent=2), json.dumps(ROWS, separators=(",", ":")), UNCHANGED]
    )
    saved = {name: base["result_tokens_per_run"] - arm["result_tokens_per_run"] for name, arm in arms.items()}
    assert [name for name in saved if saved[name]] == ["minified", "diffs"]
    assert [name for name in arms if menu_of(arms[name]) == menu_of(base)] == ["minified", "diffs"]
    assert saved["minified"] == 3 * (pretty - small)
    assert saved["diffs"] == 2 * (pretty - unchanged)
    assert menu_of(arms["used-tools"]) == pytest.approx(menu_of(base) * 2 / 10, abs=3)
    (descriptions,) = count([" ".join(each["description"] for each in MENU)])
    assert menu_of(base) - menu_of(arms["no-descriptions"]) == pytest.approx(descriptions, rel=0.05)
    assert menu_of(arms["compact"]) < descriptions < menu_of(arms["no-schemas"]) < menu_of(base)
    # Ten tools, less the search tool and the names, over one tool and its search.
    assert 7 < arms["deferred"]["break_even_searches"] < 8.5


def test_the_original_is_left_alone(workload):
    store = SessionStore()
    session = store.session(workload)
    before = msgspec.msgpack.encode(session)
    for name in SETUPS:
        copy = what_if(store, session, name)
        assert metrics_of(copy).stats.calls == 5
        assert not any(call.retry or call.retried_at for call in copy.calls)
    assert msgspec.msgpack.encode(session) == before


def test_a_negative_saving_is_shown(mcpwatch, data):
    path = Traffic(MENU[:1]).call("t0", {}).save(data)
    shown = mcpwatch("compare", f"base={path}", "--what-if", "deferred").stdout
    assert "more MCP tokens than base, mostly from its larger menu" in shown
    assert "Tool searches to break even" in shown


def test_used_tools_are_those_of_the_whole_arm(data):
    paths = [f"base={Traffic(MENU).call(name, {}).save(data)}" for name in ("t0", "t1")]
    assert compared(*paths, "--what-if", "used-tools")["used-tools"]["menu_tools"] == 2


def test_trimming_saves_little_where_the_client_already_defers(data):
    path = Traffic(MENU, client="claude-code").call("t0", {}).save(data)
    arms = compared(f"base={path}", "--what-if", "no-descriptions", "--what-if", "deferred")
    assert 150 < menu_of(arms["base"]) - menu_of(arms["no-descriptions"]) < 220
    assert menu_of(arms["deferred"]) == menu_of(arms["base"])


def test_without_a_menu_only_results_can_be_repriced(home):
    busy = ClaudeCodeChat("busy").call("db", "t0", {}, json.dumps(ROWS, indent=2)).finish().save(home)
    specs = [f"base={busy}", f"base={ClaudeCodeChat('idle').finish().save(home)}"]
    base, minified = compared(*specs, "--what-if", "minified").values()
    assert 0 < minified["result_tokens_per_run"] < base["result_tokens_per_run"]
    assert "needs the menu" in run("compare", *specs, "--what-if", "compact", status=2).stderr


def test_odd_listings_can_be_repriced(data):
    deep = json.loads('{"items":' * 600 + "{}" + "}" * 600)
    menu = [
        {"name": 5},
        {"name": "a", "inputSchema": deep},
        {"name": "b", "description": 7, "inputSchema": [1]},
    ]
    path = Traffic(menu, client="claude-code").call("a", {}).save(data)
    arms = compared(f"base={path}", *(f"--what-if={name}" for name in SETUPS))
    assert [arm["menu_tools"] for arm in arms.values()] == [2, 1, 2, 2, 2, 2, 2, 2]


def test_a_snapshot_whose_files_are_gone_cannot_be_repriced(data):
    path = Traffic(MENU).call("t0", {}).save(data)
    run("compare", f"base={path}", "--what-if", "deferred", "-o", "saved.toml")
    assert compared("saved.toml")["deferred"]["break_even_searches"] > 0
    path.unlink()
    assert "are gone" in run("compare", "saved.toml", "--what-if", "diffs", status=2).stderr


def test_trimmed_definitions():
    fields = {
        "description": {"type": "string", "description": "x"},
        "tags": {"type": "array", "items": {"enum": [1, 2]}},
    }
    schema = {"properties": fields, "required": ["description"]}
    definition = {"name": "add", "description": "Adds v1.2 notes. Slowly.", "input_schema": schema}
    assert (
        compact_signature(definition)["description"] == "(description: string, tags?: 1|2[]) Adds v1.2 notes."
    )
    assert without_descriptions(definition)["input_schema"]["properties"]["description"] == {"type": "string"}


def test_minifying_touches_only_white_space_between_json_values():
    assert minify('{ "a b": [1.50, "\\" x"] }\n[ 1 ]') == '{"a b":[1.50,"\\" x"]}\n[1]'
    for text in ("1 2", "[a, b]", '{"a": 1} and more', "  indented", "[" * 20_000):
        assert minify(text) == text


@given(st.text('ab,\n\r"é\ud800'), st.text('ab,\n\r"é\ud800'))
def test_a_diff_rebuilds_any_text(before, after):
    assert apply_diff(before, make_diff(before, after)) == after


def test_long_texts_get_small_diffs_too():
    before = ",".join(map(str, range(20_000)))
    after = f"x{before}y"
    assert len(make_diff(before, after)) < 200
    assert apply_diff(before, make_diff(before, after)) == after


def evolve(rows, chance):
    rows = list(rows)
    at = chance.randrange(len(rows))
    change = chance.choice(["none", "edit", "edit", "insert", "delete", "insert", "all"])
    if change == "all":
        return [prose(9, chance.random()) for _ in rows]
    new = [] if change == "delete" else [f'{prose(6, chance.random())} "é" \r']
    return rows if change == "none" else [*rows[:at], *new, *rows[at + (change != "insert") :]]


def play_back(store, session, truth):
    """As a model would: it keeps each call's last result, and applies the diffs that it is sent."""
    diffs = {each.call.n: each.new for each in diffed(Payloads(session), store.counter().count_now)}
    priced = what_if(store, session, "diffs")
    held, in_a_row = {}, {}
    for call, text in zip(session.calls, truth, strict=True):
        key, before, after = (
            (call.source, call.argument_digest),
            call.result.tokens,
            priced.calls[call.n].result.tokens,
        )
        assert after < before if call.n in diffs else after == before
        if text is not None:
            held[key] = apply_diff(held[key], diffs[call.n]) if call.n in diffs else text
            in_a_row[key] = in_a_row[key] + 1 if call.n in diffs else 0
            assert held[key] == text
            assert in_a_row[key] <= 5
    return diffs


def test_a_soak_of_interleaved_repeats_rebuilds_every_result(data):
    chance, truth = random.Random(7), []
    states = [[prose(9, f"{key} {row}") for row in range(30)] for key in range(5)]
    traffic = Traffic(group="soak")
    for number in range(400):
        if number == 200:
            traffic.save(data)
            traffic = Traffic(group="soak", start=traffic.time + 1)
        key, failed = chance.randrange(5), chance.random() < 0.1
        states[key] = evolve(states[key], chance)
        truth.append(None if failed else "\n".join(states[key]))
        traffic.call("read", {"key": key}, truth[-1] or "Error: busy", failed)
    traffic.save(data)
    store = SessionStore()
    diffs = play_back(store, store.session(), truth)
    assert 200 < len(diffs) < 300
    assert all(truth[n] for n in diffs)


def test_a_chain_300_deep_has_a_full_result_after_every_five_diffs(data):
    traffic, truth = Traffic(), [f"{prose(150)}\ntick {number}" for number in range(300)]
    for text in truth:
        traffic.call("status", {}, text)
    store = SessionStore()
    assert sorted(play_back(store, store.session(traffic.save(data)), truth)) == [
        n for n in range(300) if n % 6
    ]

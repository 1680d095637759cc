import json
import os

import pytest

from mcpwatch.clients.events import (
    Compacted,
    Finished,
    MenuShown,
    Metadata,
    ModelRequest,
    Prompt,
    ToolResult,
    ToolUse,
)
from mcpwatch.clients.registry import client_named
from mcpwatch.jsontext import compact
from tests.support.transcripts import START, CodexChat, events_in, saved_by, subagents_of, usage_of

CODEX = client_named("codex-mcp-client")
HEADER = "Script completed\nWall time 0.1 seconds\nOutput:\n\n"
TWO_CALLS = [
    ("exec-1", "db", "get-row", {"id": 1}, "first row"),
    ("exec-2", "db", "get-row", {"id": 2}, "second row"),
]
CALLING = "text(await tools.mcp__db__get_row({id}))"


def results(chat):
    return {result.id: result for result in events_in(chat.rows, ToolResult)}


def as_json(text):
    return compact({"content": [{"type": "text", "text": text}]})


def test_a_direct_call_is_counted_once():
    chat = CodexChat().call("db", "get-row", {"id": 1}, "no row", error=True, id="c1").finish()
    [use], [result] = events_in(chat.rows, ToolUse), events_in(chat.rows, ToolResult)
    requests = events_in(chat.rows, ModelRequest)
    assert (use.id, use.turn, use.server, use.arguments) == ("c1", requests[0].id, "db", {"id": 1})
    assert use.tool == CODEX.tool_name("get-row") == "get_row"
    assert (result.is_error, result.shown.tool_text) == (True, "no row")
    assert result.shown.text.startswith("Wall time")
    assert [request.usage for request in requests] == [usage_of(1), usage_of(2)]
    assert events_in(chat.rows)[0] == Metadata(START + 1, "thread-1", "/shop", "0.177.4", provider="openai")
    assert isinstance(events_in(chat.rows)[-1], Finished)


def test_a_direct_call_that_the_client_refused():
    chat = CodexChat().ask("add", '{"a": 1, ', "mcp__db", id="c1").answer("err: EOF while parsing")
    assert events_in(chat.rows, ToolUse)[0].arguments == '{"a": 1, '
    assert results(chat)["c1"].is_error


def test_each_call_of_a_script_gets_what_was_printed_of_it():
    chat = CodexChat().script(CALLING, TWO_CALLS, [as_json("second row"), "first row"])
    uses = events_in(chat.rows, ToolUse)
    assert [(use.id, use.tool) for use in uses] == [("exec-1", "get_row"), ("exec-2", "get_row")]
    assert {use.turn for use in uses} == {events_in(chat.rows, ModelRequest)[0].id}
    assert [result.shown.text for result in results(chat).values()] == [
        HEADER + "first row",
        as_json("second row"),
    ]


def test_a_digest_is_counted_but_the_call_is_judged_by_its_result():
    chat = CodexChat().script(CALLING, TWO_CALLS, ["2 rows"])
    first, second = (result.shown for result in results(chat).values())
    assert (first.text, second.text) == (HEADER + "2 rows", "")
    assert (second.tool_text, second.cut) == ("second row", True)


def test_a_scripts_other_work_is_a_built_in_result():
    chat = CodexChat().script(
        f"text(await tools.exec_command({{}})); {CALLING}", TWO_CALLS[:1], ["a.txt", "first row"]
    )
    assert [use.kind for use in events_in(chat.rows, ToolUse)] == ["tool", "builtin"]
    assert [result.shown.text for result in results(chat).values()] == ["first row", HEADER + "a.txt"]


def test_a_script_that_yields_is_settled_by_its_wait():
    chat = CodexChat().script(CALLING, state="running with cell ID 1").ask("wait", '{"cell_id": "1"}')
    chat.sent(*TWO_CALLS[0]).answer("Script completed\nWall time 0.1 seconds\nOutput:\nshort")
    assert [use.id for use in events_in(chat.rows, ToolUse)] == ["exec-1"]
    assert results(chat)["exec-1"].shown.text == HEADER + "short"


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        ("TypeError: tools.mcp__db__nosuch is not a function", ("tool", "nosuch", {"id": 1})),
        ("SyntaxError: Unexpected token", ("tool", "nosuch", {"id": 1})),
        ("ReferenceError: row is not defined", ("builtin", "exec", 'tools.mcp__db__nosuch({"id": 1})')),
    ],
)
def test_a_script_that_fails_before_it_calls(error, expected):
    chat = CodexChat().script(
        'tools.mcp__db__nosuch({"id": 1})', printed=[f"Script error:\n{error}"], state="failed"
    )
    [use] = events_in(chat.rows, ToolUse)
    assert (use.kind, use.tool, use.arguments) == expected
    assert results(chat)[use.id].is_error


def test_tools_that_a_script_prints_are_in_context_until_compaction():
    entry = {"name": "mcp__db__query", "description": 'Run "SQL"'}
    torn = '{"name":"mcp__db__drop","description":"Dr…9 tokens truncated…op"}'
    chat = CodexChat().defer("db").script("text(ALL_TOOLS)", printed=[f"[{compact(entry)},{torn}]"])
    start, looked_up, compacted = events_in(chat.add("compacted", message="").rows, MenuShown)
    assert (start.texts, start.deferral, start.all_loaded) == (
        {"db": "- mcp__db: All about db."},
        True,
        False,
    )
    assert looked_up.definitions == {("db", "query"): entry}
    assert torn in looked_up.texts["db"]
    assert (compacted.definitions, compacted.texts) == ({}, start.texts)
    assert events_in(chat.rows, ToolUse)[0].kind == "search"


def test_a_tool_search_loads_definitions():
    found = {"name": "mcp__db", "tools": [{"name": "query", "description": "Run SQL", "parameters": {}}]}
    chat = CodexChat().defer("db").add("response_item", type="tool_search_call", call_id="s", arguments={})
    chat.add("response_item", type="tool_search_output", call_id="s", tools=[found]).call(
        "db", "query", {}, "ok"
    )
    menu = events_in(chat.rows, MenuShown)[-1]
    assert menu.definitions == {
        ("db", "query"): {"name": "query", "description": "Run SQL", "input_schema": {}}
    }
    assert not menu.all_loaded


def test_tools_that_are_not_deferred():
    declared = "Run SQL\n\n```ts\ndeclare const tools: { mcp__db__query(args: {}): Promise<void>; };\n```"
    script_tool = {
        "name": "exec",
        "description": f"Run code\n\n## mcp__db\n### `mcp__db__query`\n{declared}\n",
    }
    chat = CodexChat().add("response_item", type="additional_tools", tools=[{"tools": [script_tool]}]).defer()
    [menu] = events_in(chat.rows, MenuShown)
    assert menu.definitions["db", "query"]["description"] == declared
    direct = CodexChat().defer("files").call("db", "query", {}, "ok")
    assert [menu.all_loaded for menu in events_in(direct.rows, MenuShown)] == [False, True]


def test_older_rollouts():
    chat = CodexChat().ask("mcp__db__query", "{}", id="c1")
    chat.rows.append(chat.rows[-1])
    chat.add("event_msg", type="mcp_tool_call_end", call_id="c1", result={"Ok": {"isError": True}})
    chat.answer(compact([{"type": "text", "text": "x" * 90_000}]))
    chat.rows = [row for row in chat.rows if row["type"] != "token_usage_record"]
    assert [request.usage for request in events_in(chat.rows, ModelRequest)] == [usage_of(1)]
    result = results(chat)["c1"]
    assert result.is_error and result.shown.cut and result.shown.tool_text.startswith("xxx")
    assert len(result.shown.text) == pytest.approx(48_000, abs=50)


def test_a_subagent_skips_the_history_that_it_was_given():
    chat = CodexChat("child", parent="thread-1").call("db", "query", {}, "inherited")
    chat.rows[0]["payload"]["subagent_history_start_ordinal"] = len(chat.rows)
    chat.defer("db").call("db", "query", {}, "own", id="c2").finish()
    assert [(use.id, use.agent) for use in events_in(chat.rows, ToolUse)] == [("c2", "child")]
    assert [about.conversation for about in events_in(chat.rows, Metadata)] == ["thread-1"]
    assert events_in(chat.rows, (MenuShown, Finished)) == []


def test_subagents_are_found_across_days_and_generations(home):
    main, other = CodexChat().save(home), CodexChat("other").save(home)
    child = CodexChat("child", start=START + 1, parent="thread-1").save(home)
    grandchild = CodexChat("grandchild", parent="child", day="2027/02/01").save(home)
    os.utime(main, (START, START + 17 * 86_400))
    assert saved_by(CODEX) == {main, other}
    assert (subagents_of(main), subagents_of(other)) == ({child, grandchild}, set())


def test_a_prompt_and_the_request_that_compacts():
    chat = CodexChat().add("response_item", type="message", role="user", content=[{"text": "<environment>"}])
    chat.add("event_msg", type="user_message", message="Count.").call("db", "query", {}, "ok")
    chat.add("response_item", type="message", role="assistant", content=[{"text": "So far"}]).end_request()
    chat.add("compacted", message="Summary: So far").finish()
    requests = {each.id: (each.model, each.is_side) for each in events_in(chat.rows, ModelRequest)}
    assert list(requests.values()) == [("gpt-6", False), ("gpt-6", True), ("gpt-6", False)]
    assert [each.text for each in events_in(chat.rows, Prompt)] == ["Count."]
    assert len(events_in(chat.rows, Compacted)) == 1


def test_only_the_calls_of_a_script_share_an_item():
    meta = {"itemId": "item", "threadId": "child", "sessionId": "root"}
    assert CODEX.wire_keys(meta | {"callId": "exec-1"}) == ("exec-1", "item", "root")
    assert CODEX.wire_keys(meta | {"callId": "call_1"}) == ("call_1", None, "root")


def test_a_predicted_definition_loses_its_limits_but_not_a_parameter_named_like_one():
    schema = {
        "type": "object",
        "title": "T",
        "properties": {"default": {"type": "array", "items": {"minimum": 1}}},
    }
    menu = CODEX.show_menu({"db": [{"name": "a-b", "inputSchema": schema}, {"name": "c"}]}, {("db", "a-b")})
    kept = json.dumps(menu.definitions["db", "a_b"]["input_schema"], sort_keys=True)
    assert kept == '{"properties": {"default": {"items": {}, "type": "array"}}, "type": "object"}'
    assert menu.deferred == [("db", "c")]

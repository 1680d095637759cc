import pytest

from mcpwatch.clients.events import (
    AgentText,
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
from mcpwatch.model import Usage
from tests.support.transcripts import START, ClaudeCodeChat, events_in, saved_by, subagents_of, usage_of

CLAUDE = client_named("claude-code")
QUERY = {"name": "query", "description": "Run SQL", "inputSchema": {"type": "object"}}
LOADED_QUERY = {"name": "mcp__db__query", "description": "Run SQL", "input_schema": {"type": "object"}}


def last(chat, kind):
    return events_in(chat.rows, kind)[-1]


def test_a_call_has_its_turn_its_arguments_and_its_result():
    image = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    chat = ClaudeCodeChat().call(
        "db", "get__row", {"id": 1}, [{"type": "text", "text": "one"}, image], id="u1"
    )
    use, result, request = last(chat, ToolUse), last(chat, ToolResult), last(chat, ModelRequest)
    assert use == ToolUse(START + 2, "u1", request.id, "", "tool", "db", "get__row", {"id": 1})
    assert (result.id, result.shown.text, result.shown.images) == ("u1", "one", ["AAAA"])
    assert request.usage == usage_of(1)
    assert events_in(chat.rows)[0] == Metadata(START + 1, "chat-1", "/shop", "2.1.358")
    assert CLAUDE.wire_keys({"claudecode/toolUseId": "u1"}).use_id == use.id


def test_other_tools_are_told_apart_from_mcp_calls():
    chat = ClaudeCodeChat().search("db", "query").builtin("Bash", {}, "ok")
    chat.builtin("ReadMcpResourceTool", {"server": "db", "uri": "db://a"}, "ok")
    uses = [(use.kind, use.server, use.tool) for use in events_in(chat.rows, ToolUse)]
    assert uses == [("search", "", "ToolSearch"), ("builtin", "", "Bash"), ("resource", "db", "db://a")]


@pytest.mark.parametrize(
    ("text", "withheld"),
    [
        ("<persisted-output>\nOutput too large (58.6KB).", True),
        ("Error: result (83,598 characters) exceeds maximum allowed tokens.", True),
        ("Error: result (300,000 characters across 1 line) exceeds maximum allowed tokens.", True),
        ('MCP tool "query" response (30000 tokens) exceeds maximum allowed tokens (25000).', True),
        ("The manual explains <persisted-output>.", False),
    ],
)
def test_withheld_results(text, withheld):
    assert last(ClaudeCodeChat().call("db", "query", {}, text), ToolResult).shown.withheld is withheld


@pytest.mark.parametrize(
    ("text", "cancelled"),
    [
        ("The user doesn't want to proceed with this tool use.", True),
        ("Permission to use mcp__db__query has been denied.", True),
        ("<tool_use_error>Cancelled: parallel tool call Bash(ls) errored</tool_use_error>", True),
        ("permission denied for table orders", False),
    ],
)
def test_a_refusal_is_not_the_tools_failure(text, cancelled):
    result = last(ClaudeCodeChat().call("db", "query", {}, text, error=True), ToolResult)
    assert (result.is_error, result.cancelled) == (True, cancelled)


def test_the_clients_own_notes_in_a_result_are_recognised():
    empty = last(ClaudeCodeChat().call("db", "q", {}, "(mcp__db__q completed with no output)"), ToolResult)
    cut = last(
        ClaudeCodeChat().call("db", "q", {}, "a\n\n... [20012 characters truncated] ...\n\nb"), ToolResult
    )
    assert (empty.shown.tool_text, empty.shown.cut, cut.shown.cut) == ("", False, True)


def test_a_deferred_menu_is_names_and_then_what_the_requests_carry():
    chat = ClaudeCodeChat().defer("db", "query", "drop").load("db", [], deferral=True).search("db", "query")
    chat.load("db", [QUERY], deferral=True).call("db", "query", {}, "ok")
    before, after = events_in(chat.rows, MenuShown)
    assert before.texts == after.texts == {"db": "mcp__db__query\nmcp__db__drop"}
    assert (before.definitions, before.deferred) == ({}, [("db", "query"), ("db", "drop")])
    assert (after.definitions, after.deferred) == ({("db", "query"): LOADED_QUERY}, [("db", "drop")])
    assert after.deferral and not after.estimated


def test_a_side_request_does_not_change_the_menu():
    chat = ClaudeCodeChat().load("db", [QUERY]).call("db", "query", {}, "ok")
    chat.add("api-request-shape", shapeHash="title", shape={}).add(
        "api-request", id="side", shapeHash="title"
    )
    [menu] = events_in(chat.finish().rows, MenuShown)
    assert (menu.definitions, menu.deferral) == ({("db", "query"): LOADED_QUERY}, False)


def test_a_removed_tool_and_a_failed_server():
    delta = {
        "type": "deferred_tools_delta",
        "removedNames": ["mcp__db__drop"],
        "failedMcpServers": [{"name": "x"}],
    }
    chat = ClaudeCodeChat().defer("db", "query", "drop").add("attachment", attachment=delta).finish()
    assert last(chat, MenuShown).deferred == [("db", "query")]
    assert Metadata(missing_servers=["x"]) in events_in(chat.rows)


def test_older_transcripts_tell_the_menu_by_how_tools_are_called():
    assert last(ClaudeCodeChat(version="2.0.50").finish(), MenuShown).all_loaded
    direct = last(ClaudeCodeChat(version="2.1.77").call("db", "query", {}, "ok"), MenuShown)
    assert direct.all_loaded and direct.estimated
    searched = ClaudeCodeChat(version="2.1.77").search("db", "query").call("db", "query", {}, "ok")
    assert events_in(searched.rows, MenuShown) == []


def test_a_stream_names_its_tools_without_defining_them():
    loaded = last(ClaudeCodeChat(stream=["Bash", "mcp__db__query"]).finish(), MenuShown)
    assert (loaded.definitions, loaded.deferral) == ({("db", "query"): None}, False)
    chat = ClaudeCodeChat(stream=["ToolSearch", "mcp__db__query", "mcp__db__drop", "mcp__db__pinned"])
    chat.search("db", "query").call("db", "pinned", {}, "ok").call("db", "nosuch", {}, "no", error=True)
    menu = last(chat, MenuShown)
    assert (list(menu.definitions), menu.deferred) == ([("db", "query"), ("db", "pinned")], [("db", "drop")])


def test_a_server_that_is_called_without_a_search_was_loaded_whole():
    chat = ClaudeCodeChat(stream=["ToolSearch", "mcp__db__query", "mcp__db__drop", "mcp__mail__send"])
    menu = last(chat.call("db", "query", {}, "ok"), MenuShown)
    assert list(menu.definitions) == [("db", "query"), ("db", "drop")]
    assert (menu.texts, menu.estimated) == ({"mail": "mcp__mail__send"}, True)


def test_a_stream_has_output_tokens_only_in_its_totals():
    chat = ClaudeCodeChat(stream=[]).call("db", "query", {}, "ok").finish(cost=0.5)
    helper = dict.fromkeys(
        ("inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens", "outputTokens"), 1
    )
    chat.rows[-1]["modelUsage"]["haiku"] = helper
    assert [request.usage.output for request in events_in(chat.rows, ModelRequest)] == [None, None]
    assert events_in(chat.rows, Finished) == [Finished(None, Usage(24, 3001, 401, 64), 0.5, 9.0)]
    assert Metadata(window=200_000) in events_in(chat.rows)


def test_a_resumed_stream_leaves_out_what_was_spent_before_it():
    chat = ClaudeCodeChat(stream=[]).finish(cost=9.0)
    totals = chat.rows[-1]
    totals["model_usage_since_last_result"] = {"opus": totals["modelUsage"][chat.model] | {"costUSD": 0.25}}
    chat.rows.append(totals)
    assert [(each.cost, each.usage.input) for each in events_in(chat.rows, Finished)] == [
        (0.25, 11),
        (0.5, 22),
    ]


def test_a_saved_chat_finishes_with_its_turn_and_its_cost():
    chat = ClaudeCodeChat().finish(cost=0.5)
    assert events_in(chat.rows, Finished) == [Finished(START + 2), Finished(None, usage_of(1), 0.5, 9.0)]
    interrupted = ClaudeCodeChat().ask("Bash", {})
    assert events_in([*interrupted.rows, chat.rows[-1]], Finished) == []


def test_a_message_that_the_client_wrote_is_no_request():
    chat = ClaudeCodeChat()
    chat.model = "<synthetic>"
    assert events_in(chat.finish().rows, (ModelRequest, Finished)) == []


def test_a_subagent_has_its_own_menu_and_does_not_end_the_session():
    chat = ClaudeCodeChat(agent="a1").defer("db", "query").call("db", "query", {}, "ok").finish()
    assert events_in(chat.rows, Finished) == []
    assert {event.agent for event in events_in(chat.rows, (ToolUse, ModelRequest, MenuShown))} == {"a1"}
    assert [(about.conversation, about.model) for about in events_in(chat.rows, Metadata)] == [
        ("chat-1", None)
    ]


def test_deferred_names_need_not_each_have_a_line():
    names = [f"mcp__db__tool{number}" for number in range(58)]
    delta = {"type": "deferred_tools_delta", "addedNames": names, "addedLines": names[8:]}
    menu = last(ClaudeCodeChat().add("attachment", attachment=delta).finish(), MenuShown)
    assert menu.texts["db"].split() == names


def test_only_what_the_user_typed_is_a_prompt():
    chat = ClaudeCodeChat()
    for text, flags in [
        ("<system-reminder>Be brief.</system-reminder>\nAnd the refunds?", {}),
        ("<command-name>/clear</command-name>\n<command-message>clear</command-message>", {}),
        (
            "<command-message>x</command-message>\n<command-name>/fix</command-name><command-args>7</command-args>",
            {},
        ),
        ("<local-command-stdout>ok</local-command-stdout>", {}),
        ("[Request interrupted by user]", {}),
        ("A skill's text.", {"isMeta": True}),
        ("The story so far.", {"isCompactSummary": True}),
    ]:
        chat.add("user", message={"content": text}, **flags)
    chat.add("system", subtype="compact_boundary").finish()
    assert [each.text for each in events_in(chat.rows, Prompt)] == [
        "Count the orders.",
        "And the refunds?",
        "/fix 7",
    ]
    assert [type(each) for each in events_in(chat.rows, (Compacted, AgentText))] == [Compacted, AgentText]


def test_a_reply_of_several_rows_is_one_request():
    chat = ClaudeCodeChat().reply([{"type": "thinking"}, {"type": "text", "text": "Hm."}])
    chat.rows[-1]["message"]["usage"]["cache_creation"] = {"ephemeral_1h_input_tokens": 150}
    [request] = events_in(chat.rows, ModelRequest)
    assert (request.model, request.cache_write_1h) == ("claude-opus-5", 150)


def test_transcripts_and_their_subagents_are_found(home, tmp_path, monkeypatch):
    main = ClaudeCodeChat().save(home)
    nested = ClaudeCodeChat(agent="a1").save(home)
    beside = ClaudeCodeChat(agent="a2").write(main.with_name("agent-a2.jsonl"))
    ClaudeCodeChat("other", agent="a3").write(main.with_name("agent-a3.jsonl"))
    main.with_name("agent-empty.jsonl").touch()
    assert saved_by(CLAUDE) == {main}
    assert subagents_of(main) == {nested, beside}
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    moved = ClaudeCodeChat().write(tmp_path / "projects/shop/chat-1.jsonl")
    assert saved_by(CLAUDE) == {moved}


def test_the_predicted_menu():
    long = {"description": "x" * 5000, "inputSchema": {}}
    tools = [
        {"name": "a.b", **long},
        {"name": "c"},
        {"name": "pin", "_meta": {"anthropic/alwaysLoad": True}, **long},
    ]
    menu = CLAUDE.show_menu({"db": tools}, {("db", "a.b")})
    assert (menu.texts, menu.deferred) == ({"db": "mcp__db__a_b\nmcp__db__c"}, [("db", "c")])
    assert {tool: len(shown["description"]) for (_, tool), shown in menu.definitions.items()} == {
        "a_b": 5000,
        "pin": 4109,
    }

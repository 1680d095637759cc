from mcpwatch.clients.events import Finished, Metadata, ModelRequest, ToolResult, ToolUse
from mcpwatch.clients.registry import client_named
from mcpwatch.model import Usage
from tests.support.transcripts import GeminiChat, events_in, saved_by, subagents_of

GEMINI = client_named("gemini-cli-mcp-client")


def test_a_rewritten_message_is_counted_once():
    chat = GeminiChat().call("my_db", "get_row", {"id": 1}, "one").finish()
    chat.rows.insert(-1, chat.rows[-2])
    [use], [result] = events_in(chat.rows, ToolUse), events_in(chat.rows, ToolResult)
    requests = list({each.id: each for each in events_in(chat.rows, ModelRequest)}.values())
    assert (use.server, use.tool, use.arguments, use.turn) == ("my_db", "get_row", {"id": 1}, requests[0].id)
    assert (result.shown.text, result.shown.tool_text) == (
        "<untrusted_context>\none\n</untrusted_context>",
        "one",
    )
    assert [request.usage for request in requests] == [Usage(11, 1000, None, 31), Usage(12, 2000, None, 32)]
    assert len(events_in(chat.rows, Finished)) == 1


def test_the_first_rows_give_the_conversation_and_the_folder():
    header, context = events_in(GeminiChat(cwd="/my shop").rows, Metadata)
    assert (header.conversation, context.cwd) == ("chat-1", "/my shop")


def test_calls_that_never_reached_a_server():
    chat = GeminiChat().use({"name": "mcp_db_no_such"}, "error", []).use({"name": "glob"}, "cancelled", [])
    uses = [(use.kind, use.server, use.tool) for use in events_in(chat.rows, ToolUse)]
    assert uses == [("tool", "db", "no_such"), ("builtin", "", "glob")]
    assert [(each.is_error, each.cancelled) for each in events_in(chat.rows, ToolResult)] == [
        (True, False),
        (True, True),
    ]


def test_a_cut_result_with_an_image():
    parts = [
        {"functionResponse": {"response": {"output": "Output too large. Showing first 8,000"}}},
        {"inlineData": {"mimeType": "image/png", "data": "AAAA"}},
        {"inlineData": {"mimeType": "application/pdf", "data": "BBBB"}},
    ]
    [result] = events_in(GeminiChat().use({"name": "mcp_db_plot"}, "success", parts).rows, ToolResult)
    assert (result.shown.cut, result.shown.images) == (True, ["AAAA"])


def test_a_subagent_is_a_companion_and_no_conversation(home):
    child = GeminiChat("child", parent="chat-1").call("db", "query", {}, "ok").finish()
    main, companion = GeminiChat().save(home), child.save(home)
    assert (saved_by(GEMINI), subagents_of(main)) == ({main}, {companion})
    assert events_in(child.rows, ToolUse)[0].agent == "child"
    assert events_in(child.rows, Finished) == []
    assert not any(about.conversation or about.model for about in events_in(child.rows, Metadata))


def test_the_whole_menu_is_loaded_with_one_more_parameter():
    tool = {"name": "a.b", "inputSchema": {"type": "object", "properties": {"id": {}}}}
    menu = GEMINI.show_menu({"db": [tool]}, set())
    shown = menu.definitions["db", "a.b"]
    assert (shown["name"], list(shown["input_schema"]["properties"])) == (
        "mcp_db_a.b",
        ["id", "wait_for_previous"],
    )
    assert not menu.deferral
    assert list(tool["inputSchema"]["properties"]) == ["id"]

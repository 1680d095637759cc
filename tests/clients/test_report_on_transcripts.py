"""Transcripts through the installed command."""

import json

import pytest

from tests.support.transcripts import ClaudeCodeChat, CodexChat, GeminiChat


@pytest.mark.parametrize(
    ("chat", "subagent"),
    [
        (ClaudeCodeChat, lambda: ClaudeCodeChat(agent="a1")),
        (CodexChat, lambda: CodexChat("child", parent="thread-1", start=1_800_000_001)),
        (GeminiChat, lambda: GeminiChat("child", parent="chat-1")),
    ],
)
@pytest.mark.parametrize("by_folder", [False, True])
def test_a_conversation_and_its_subagent_are_one_session(mcpwatch, home, chat, subagent, by_folder):
    main = chat().call("db", "query", {"table": "user"}, "Error: no such table")
    path = main.call("db", "query", {"table": "users"}, "3 rows").finish().save(home)
    subagent().call("mail", "send", {}, "sent").finish().save(home)
    [session] = json.loads(mcpwatch("report", "--json", home if by_folder else path).stdout)["sessions"]
    assert sorted(call["outcome"] for call in session["calls"]) == ["error", "ok", "ok"]
    assert session["retries"] == {"corrective": 1, "infrastructure": 0}
    assert (session["usage"]["cache_read"], session["state"]) == (9000, "complete")
    assert session["menu"]["tokens"] is None


def test_findings_on_a_withheld_result_whose_tool_has_no_definition(mcpwatch, home):
    path = (
        ClaudeCodeChat()
        .call("db", "query", {"limit": 9}, "<persisted-output>\nToo large")
        .finish()
        .save(home)
    )
    assert "limit" in mcpwatch("findings", path).stdout

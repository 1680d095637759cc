import pytest

from mcpwatch.clients.registry import CLIENTS, UNKNOWN, client_named, client_of_transcript
from tests.support.transcripts import ClaudeCodeChat, CodexChat, GeminiChat


def test_clients_are_known_by_their_exact_names_on_the_wire():
    names = ("claude-code", "codex-mcp-client", "gemini-cli-mcp-client", "claude-ai")
    assert [client_named(name).name for name in names] == ["claude-code", "codex", "gemini-cli", "unknown"]
    assert UNKNOWN.show_menu({"db": [{"name": "query"}]}, set()) is None


@pytest.mark.parametrize(
    ("rows", "name"),
    [
        ([{"type": "summary"}, [1], *ClaudeCodeChat().rows], "claude-code"),
        (ClaudeCodeChat(stream=[]).rows, "claude-code"),
        (CodexChat().rows, "codex"),
        (GeminiChat().rows, "gemini-cli"),
        ([{"type": "init", "session_id": "1"}, {"type": "result"}], None),
        ([{"jsonrpc": "2.0", "id": 1}, {"type": ["user"]}], None),
    ],
)
def test_a_transcript_is_known_by_its_first_rows(rows, name):
    client = client_of_transcript(rows)
    assert (client and client.name) == name


@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
def test_unknown_rows_give_nothing_and_an_empty_home_has_no_transcripts(client):
    rows = [{}, {"type": "novel"}, {"type": "event_msg", "payload": {"type": "novel"}}, {"$set": {}}]
    reader = client.reader()
    assert [event for row in rows for event in reader.read(row)] == []
    assert list(client.transcripts()) == []

import json

import pytest

from mcpwatch.clients.registry import CLIENTS, UNKNOWN, client_named, identify
from mcpwatch.errors import UserError
from mcpwatch.wrap import clients as configs
from tests.support.traffic import run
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
def test_a_transcript_is_known_by_its_first_rows(tmp_path, rows, name):
    (tmp_path / "file").write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert [each.client for each in identify(tmp_path / "file")] == ([name] if name else [])


@pytest.mark.parametrize("client", CLIENTS, ids=lambda client: client.name)
def test_an_empty_home_has_no_transcripts(client):
    assert list(client.saved()) == []


@pytest.mark.parametrize("client", CLIENTS[:4], ids=lambda client: client.name)
def test_unknown_rows_give_nothing(client):
    rows = [{}, {"type": "novel"}, {"type": "event_msg", "payload": {"type": "novel"}}, {"$set": {}}]
    reader = client.reader(None)
    assert [event for row in rows for event in reader.read(json.dumps(row).encode())] == []


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
def test_a_wide_encoding_is_named_for_a_transcript_only(tmp_path, encoding):
    path = ClaudeCodeChat(stream=[]).finish().write(tmp_path / "run.jsonl")
    path.write_text(path.read_text(), encoding=encoding)
    assert encoding[:6].upper() in run("report", path, status=2).stderr
    path.write_text('{"name": "shop"}', encoding=encoding)
    assert identify(path) == []


@pytest.mark.parametrize(
    "row",
    [
        {"type": "user", "sessionId": "1", "message": {"role": "user", "parts": [{"text": "Hi"}]}},
        {"type": "system", "subtype": "init", "session_id": "1", "qwen_code_version": "0.9"},
        {"sessionId": "1", "projectHash": "0f", "messages": [{"type": "qwen"}]},
    ],
)
def test_qwen_code_is_named_as_unsupported(tmp_path, row):
    (tmp_path / "chat.json").write_text(json.dumps(row))
    with pytest.raises(UserError, match="Qwen Code"):
        identify(tmp_path / "chat.json")


def test_wrap_knows_every_client_by_the_same_name():
    without_a_config = {client.name for client in CLIENTS} - configs.CLIENTS.keys()
    assert without_a_config == {"mcpwatch-agent"}  # the built-in agent gets its servers from an experiment


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("session-1.json", b'{"sessionId": "1", "projectHash": "0f", "messages": [{', "cut short"),
        ("rollout-1.jsonl.zst", b"(\xb5/\xfd", "decompressed"),
        ("opencode.db", b"SQLite format 3\0" + bytes(200), "opencode's database"),
    ],
)
def test_a_damaged_file_is_named_as_such(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    assert cause in run("report", tmp_path / name, status=2).stderr

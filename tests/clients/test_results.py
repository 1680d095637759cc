"""What each client is predicted to show of a result."""

import base64
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpwatch.clients.registry import CLIENTS, UNKNOWN
from tests.support.reports import column, report
from tests.support.transcripts import ClaudeCodeChat

CLAUDE, CODEX, GEMINI, COPILOT, OPENCODE, _ = CLIENTS
EVERY_CLIENT = pytest.mark.parametrize("client", [*CLIENTS, UNKNOWN], ids=lambda client: client.name)
DATA = "QUJD" * 500

WORDS = st.sampled_from(["type", "text", "image", "resource", "resource_link", "data", "blob", "mimeType"])
ANYTHING = st.recursive(
    st.none() | st.integers() | WORDS,
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner),
    max_leaves=12,
)


def text_result(text, **fields):
    return {"content": [{"type": "text", "text": text}], **fields}


@pytest.mark.parametrize(
    ("client", "said", "other_form_size"),
    [(CLAUDE, '{"a":1}', 5), (CODEX, '{"a":1}', 5), (GEMINI, "café", 7), (UNKNOWN, "café", 7)],
)
def test_one_of_text_and_structured_content(client, said, other_form_size):
    shown = client.show_result(text_result("café", structuredContent={"a": 1}))
    assert (shown.tool_text, shown.other_form_size) == (said, other_form_size)


def test_structured_content_alone():
    result = {"content": [], "structuredContent": {"a": "é"}}
    assert (UNKNOWN.show_result(result).text, GEMINI.show_result(result).text) == ('{"a":"é"}', "")


@EVERY_CLIENT
def test_every_kind_of_block_and_never_base64_as_text(client):
    blocks = [
        {"type": "text", "text": "for the user", "annotations": {"audience": ["user"]}},
        {"type": "image", "data": DATA, "mimeType": "image/png"},
        {"type": "audio", "data": DATA, "mimeType": "audio/wav"},
        {"type": "resource", "resource": {"uri": "db://a", "blob": DATA, "mimeType": "image/png"}},
        {"type": "resource", "resource": {"uri": "db://b", "blob": DATA}},
        {"type": "resource", "resource": {"uri": "db://c", "text": "embedded"}},
        {"type": "resource_link", "uri": "db://linked", "name": "d"},
    ]
    shown = client.show_result({"content": blocks})
    assert shown.images == [DATA, DATA]
    assert "QUJD" not in shown.text
    assert "for the user" in shown.text and "embedded" in shown.text
    assert ("db://linked" in shown.text) is (client not in (COPILOT, OPENCODE))


@EVERY_CLIENT
@given(content=ANYTHING, structured=ANYTHING, failed=st.booleans())
def test_malformed_results_still_give_text(client, content, structured, failed):
    shown = client.show_result({"content": content, "structuredContent": structured, "isError": failed})
    assert all(isinstance(each, str) for each in (shown.text, shown.tool_text, *shown.images))


@pytest.mark.parametrize(
    ("client", "size", "withheld", "cut"),
    [
        (CLAUDE, 2_000, True, False),
        (CODEX, 40_000, False, True),
        (GEMINI, 40_000, False, True),
        (UNKNOWN, 60_000, False, False),
    ],
)
def test_large_results(client, size, withheld, cut):
    shown = client.show_result(text_result("x" * 60_000))
    assert (shown.withheld, shown.cut) == (withheld, cut)
    assert len(shown.text) == pytest.approx(size, abs=60)
    assert client.show_result(text_result("x" * 39_000)).tool_text == "x" * 39_000


def test_copilot_cli_adds_structured_content_and_withholds_by_bytes():
    assert COPILOT.show_result(text_result("a", structuredContent={"v": 1})).text == 'a\n\n{"v":1}'
    assert COPILOT.show_result(text_result('{"v":1}', structuredContent={"v": 1})).text == '{"v":1}'
    assert [COPILOT.show_result(text_result("é" * size)).withheld for size in (10_240, 10_241)] == [
        False,
        True,
    ]


def test_opencode_keeps_whole_lines():
    lines, one_line = (
        OPENCODE.show_result(text_result(text)) for text in (("x" * 99 + "\n") * 600, "x" * 60_000)
    )
    assert (lines.cut, lines.text.count("x" * 99)) == (True, 512)
    assert (one_line.withheld, "x" in one_line.text) == (True, False)


@pytest.mark.parametrize(
    ("model", "size", "tokens"),
    [
        ("claude-opus-5", (1920, 1080), 69 * 39),
        ("claude-opus-4-7", (3840, 2160), 92 * 52),
        ("claude-sonnet-4-20250514", (1920, 1080), 52 * 30),
        ("claude-sonnet-4-6", (200, 200), 8 * 8),
        ("gpt-6-astra", (1024, 1024), 1229),
        ("gpt-5.5", (2048, 2048), 3000),
        ("gpt-4.1", (2048, 4096), 85 + 170 * 6),
        ("gemini-2.5-pro", (960, 540), 258 * 6),
        ("gemini-3-pro", (960, 540), 1120),
    ],
)
def test_an_image_is_counted_by_its_models_rule(tmp_path, model, size, tokens):
    data = base64.b64encode(b"\x89PNG" + bytes(12) + struct.pack(">II", *size)).decode()
    chat = ClaudeCodeChat()
    chat.model = model
    chat.call("db", "plot", {}, [{"type": "image", "source": {"data": data}}])
    assert column(report(chat.write(tmp_path / "chat.jsonl")), "result_tokens") == [tokens]


def test_a_tool_can_raise_claude_codes_limit():
    tool = {"_meta": {"anthropic/maxResultSizeChars": 100_000}}
    assert not CLAUDE.show_result(text_result("x" * 60_000), tool).withheld
    assert CLAUDE.show_result(text_result("x" * 100_001), tool).withheld


def test_claude_code_shows_the_text_of_an_error_and_cuts_it_short():
    shown = CLAUDE.show_result(text_result("x" * 60_000, isError=True, structuredContent={"a": 1}))
    assert (shown.withheld, shown.cut, len(shown.text)) == (False, True, pytest.approx(10_000, abs=60))

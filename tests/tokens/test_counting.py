import base64
import json
import os
import struct
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpwatch.tokens.bpe import bpe
from mcpwatch.tokens.claude import family_of
from mcpwatch.tokens.counter import Counter
from tests.support.reports import column, menu_tokens, report, tokens
from tests.support.traffic import Traffic, prose, run, tool
from tests.support.transcripts import ClaudeCodeChat

PIECES = [
    "a",
    "Word",
    "HTTP",
    "'s",
    "'LL",
    " ",
    "  ",
    "\n",
    "\r\n",
    "\t",
    "123456",
    "/",
    '{"',
    "é",
    "字",
    "🙂",
    "\u0301",
]
needs_ctok = pytest.mark.skipif(sys.version_info < (3, 12), reason="ctok needs Python 3.12")


@pytest.mark.parametrize("name", ["o200k_base", "cl100k_base"])
@given(st.lists(st.text() | st.lists(st.sampled_from(PIECES), max_size=30).map("".join), max_size=20))
def test_counts_equal_tiktokens_own(name, texts):
    assert Counter(bpe(name)).count_now(texts) == [tokens(text, name) for text in texts]


def test_a_long_result_is_counted_exactly_although_it_is_cut_in_pieces(data):
    text = json.dumps([{"id": index, "note": prose(9, index)} for index in range(15_000)])
    assert column(report(Traffic().call("dump", {}, text).save(data)), "result_tokens") == [tokens(text)]


def test_the_tokenizer_is_chosen_by_option_or_config_and_named(data):
    text = "Приветствуем вас в системе учёта заказов"
    path = Traffic().call("greet", {}, text).save(data)
    (data / "config.toml").write_text('tokenizer = "cl100k_base"')
    for arguments, name in (([], "cl100k_base"), (["--tokenizer", "o200k_base"], "o200k_base")):
        session = report(path, *arguments)
        assert (session["tokenizer"], column(session, "result_tokens")) == (name, [tokens(text, name)])


def test_each_of_many_tools_has_its_own_count_and_the_parts_add_up(data):
    tools = [
        tool("tiny", 1),
        tool("huge", 3000),
        *(tool(f"tool_{index}", description="für 字") for index in range(58)),
    ]
    session = report(Traffic(tools).save(data))
    costs = {row["tool"]: row["definition_tokens"] for row in session["tools"]}
    parts = session["menu"]["parts"]
    assert costs["tiny"] < 30 < 2500 < costs["huge"]
    assert session["menu"]["tokens"] == menu_tokens(tools) == sum(parts.values())
    assert sum(costs.values()) + parts["remainder"] == menu_tokens(tools)


@pytest.mark.parametrize(
    "head",
    [
        b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", 300, 250),
        b"GIF89a" + struct.pack("<HH", 300, 250),
        b"\xff\xd8\xff\xe0\0\4..\xff\xc0\0\x11\x08" + struct.pack(">HH", 250, 300),
        b"RIFF....WEBPVP8X" + bytes(8) + (299).to_bytes(3, "little") + (249).to_bytes(3, "little"),
        b"RIFF....WEBPVP8L" + bytes(5) + (299 | 249 << 14).to_bytes(4, "little"),
        b"RIFF....WEBPVP8 " + bytes(10) + struct.pack("<HH", 300, 250),
    ],
)
def test_an_image_is_priced_by_its_pixels(data, head):
    def image(content):
        return {
            "content": [{"type": "image", "mimeType": "image/x", "data": base64.b64encode(content).decode()}]
        }

    traffic = Traffic().ask("tools/call", {"name": "small"}, image(head + os.urandom(1 << 20)))
    session = report(traffic.ask("tools/call", {"name": "unknown"}, image(os.urandom(1 << 20))).save(data))
    assert column(session, "result_tokens") == [11 * 9, 1600]  # patches of 28 pixels
    assert session["provenance"]["results"] == "estimated"


@pytest.mark.parametrize(("client", "counts_text"), [("script", True), ("claude-code", False)])
def test_only_one_of_text_and_structured_content_is_counted(data, client, counts_text):
    text = prose(6000)
    session = report(Traffic(client=client).call("query", {}, text, structuredContent={"rows": 3}).save(data))
    assert column(session, "result_tokens") == [tokens(text if counts_text else '{"rows":3}')]
    assert column(session, "estimated") == [not counts_text]


def test_awkward_text_is_counted_and_hopeless_json_is_marked(data):
    traffic = Traffic().call("special", {}, "<|endoftext|>").call("lone\ud800", {"a": "\udc00"}, "x\ud800")
    traffic.call("spaces", {}, " " * 1_000_000).send("tools/call", {"name": "deep"})
    traffic.raw("s", f'{{"jsonrpc":"2.0","id":{traffic.id},"result":{"[" * 10_000}{"]" * 10_000}}}')
    path = traffic.call("after", {}).save(data)
    for session in (report(path), report(path)):  # the second comes from the cache
        special, lone, spaces, deep, _ = column(session, "result_tokens")
        assert (special, lone, deep) == (tokens("<|endoftext|>"), 2, None)
        assert spaces == pytest.approx(1_000_000 / 128, rel=0.01)
        assert column(session, "outcome") == ["ok", "ok", "ok", "unknown", "ok"]
        assert session["unreadable_lines"] == 1
    assert "1 line could not be read" in run("report", path).stdout


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("claude-opus-4-6", "3.0"),
        ("claude-sonnet-4-20250514", "3.0"),
        ("claude-3-5-haiku", "3.0"),
        ("claude-opus-4-7", "5.0"),
        ("claude-opus-5", "5.0"),
        (None, "5.0"),
    ],
)
def test_the_claude_family_follows_the_model(model, family):
    assert family_of(model) == family


@needs_ctok
def test_claude_counts_a_menu_with_its_overhead_once_and_caches_the_counts(data, mcpwatch):
    from ctok import token_count

    tools = [tool("query"), tool("insert", 80)]
    for server in ("one", "two"):
        Traffic(tools, server=server, group="both").save(data)
    rendered = "\n".join(
        json.dumps(
            {"name": each["name"], "description": each["description"], "input_schema": each["inputSchema"]}
        )
        for each in tools
    )
    for _ in range(2):
        (session,) = json.loads(mcpwatch("report", "--json", "--tokenizer", "claude").stdout)["sessions"]
        assert session["menu"]["tokens"] == 2 * token_count(rendered, "5.0") - 6 + 328
        (store,) = data.glob("cache/*.counts")
        store.write_bytes(bytes(byte ^ (at % 20 == 12) for at, byte in enumerate(store.read_bytes())))
        [path.unlink() for path in data.glob("cache/*.sessions")]


@needs_ctok
def test_an_older_model_is_counted_with_the_older_family(home):
    chat = ClaudeCodeChat()
    chat.model = "claude-sonnet-4-6"
    path = chat.call("db", "query", {}, "three rows").finish().save(home)
    assert report(path, "--tokenizer", "claude")["tokenizer_family"] == "3.0"


@pytest.mark.skipif(sys.version_info >= (3, 12), reason="ctok is installed")
def test_without_ctok_the_claude_tokenizer_says_what_it_needs(data):
    assert "Python 3.12" in run("report", Traffic().save(data), "--tokenizer", "claude", status=2).stderr

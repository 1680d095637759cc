"""Properties of the scanners, and of wrap followed by unwrap, over configs laid out at random."""

import json
import re
import shutil
import tempfile
import tomllib
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from mcpwatch.wrap.clients import CLIENTS
from mcpwatch.wrap.config_file import read_config
from mcpwatch.wrap.jsonc import JSONC
from mcpwatch.wrap.planning import WrapRequest, plan_unwrap, plan_wrap
from mcpwatch.wrap.toml import TOML
from tests.support.configs import URL

AWKWARD = ["//", "/*", "*/", '"', "'", "\\", ",", "]", "}", "#", "é", "😀", "\n", " ", "--", "${A}", "x", "="]
texts = st.lists(st.sampled_from(AWKWARD), max_size=4).map("".join)
values = st.recursive(
    texts | st.booleans() | st.integers(-5, 5000) | st.just(1.5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)
layouts = st.randoms(use_true_random=True)


def as_jsonc(value, random):
    def gap():
        return random.choice(["", "", " ", "\n  ", "\n\t", ' /* kept, "] */ ', " // kept, '}\n"])

    if not isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=random.random() < 0.5)
    if isinstance(value, dict):
        parts = [f"{as_jsonc(key, random)}{gap()}:{gap()}{as_jsonc(value[key], random)}" for key in value]
    else:
        parts = [as_jsonc(item, random) for item in value]
    body = (
        ",".join(gap() + part + gap() for part in parts) + random.choice(["", "," if parts else ""]) + gap()
    )
    return f"{{{body}}}" if isinstance(value, dict) else f"[{body}]"


def toml_key(name, random):
    return (
        name if re.fullmatch(r"\w+", name, re.ASCII) and random.random() < 0.8 else toml_value(name, random)
    )


def toml_value(value, random, may_be_long=False):
    def gap():
        return random.choice(["", " ", "\n  ", " # kept, ']\n"])

    if isinstance(value, dict):
        pairs = (f"{toml_key(key, random)} = {toml_value(value[key], random, True)}" for key in value)
        return "{ " + ", ".join(pairs) + " }"
    if isinstance(value, list):
        items = ",".join(gap() + toml_value(item, random, True) + gap() for item in value)
        return f"[{items}{random.choice(['', ',' if value else ''])}{gap()}]"
    spellings = [json.dumps(value, ensure_ascii=False)]
    if isinstance(value, str) and not re.search("['\n]", value):
        spellings += [f"'{value}'", f"'''{value}'''"] if may_be_long else [f"'{value}'"]
    if isinstance(value, str) and may_be_long:
        spellings.append(f'""{spellings[0]}""')
    return random.choice(spellings)


def as_toml(table, random, header=(), dotted=()):
    """Each inner table becomes a header, dotted keys or an inline table."""
    lines, sections = [], []
    for key, value in table.items():
        name = toml_key(key, random)
        form = (
            random.choice(["header", "header", "dotted", "inline"]) if isinstance(value, dict) else "inline"
        )
        if form == "header" and not dotted:
            sections.append(f"\n[{'.'.join((*header, name))}]\n" + as_toml(value, random, (*header, name)))
        elif form == "dotted" and value:
            lines.append(as_toml(value, random, header, (*dotted, name)))
        else:
            indent, comment = random.choice(["", "  "]), random.choice(["", "", "  # kept"])
            lines.append(
                f"{indent}{'.'.join((*dotted, name))} = {toml_value(value, random, True)}{comment}\n"
            )
    return "".join(lines + sections)


def value_at(data, pointer):
    for key in pointer:
        data = data[key]
    return data


def pointers_in(data, parent=()):
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        yield (*parent, key)
        yield from pointers_in(data[key], (*parent, key))


@given(values, layouts)
def test_the_jsonc_scanner_finds_every_value(value, random):
    text = as_jsonc({"top": value}, random)
    assert JSONC.parse(text) == {"top": value}
    spans = JSONC.lay_out(text).spans
    assert set(spans) == set(pointers_in({"top": value}))
    for pointer, span in spans.items():
        assert JSONC.parse(text[span.value_start : span.end]) == value_at({"top": value}, pointer)


@given(values, layouts)
def test_the_toml_scanner_finds_every_value(value, random):
    data = {"top": value}
    text = as_toml(data, random)
    spans = TOML.lay_out(text).spans
    for pointer in pointers_in(data):
        expected = value_at(data, pointer)
        if pointer in spans or not isinstance(expected, dict):
            assert (
                tomllib.loads("v = " + text[spans[pointer].value_start : spans[pointer].end])["v"] == expected
            )


@st.composite
def server_entries(draw, client):
    maybe = {
        "timeout": st.integers(1, 9),
        "unknown": values,
        client.env_key: st.dictionaries(texts, texts, max_size=2),
    }
    if draw(st.booleans()):
        command = draw(st.sampled_from(["npx", "C:\\Program Files\\node.exe", "/opt/é/x", "${BIN}"]))
        args = st.lists(texts, max_size=3)
        needed = {
            "command": args.map(lambda rest: [command, *rest]) if client.command_is_list else st.just(command)
        }
        maybe |= {"type": st.just(client.local_type)} | ({} if client.command_is_list else {"args": args})
    else:
        url = st.sampled_from([URL, URL + "?key=1", URL.replace("mcp", "sse")])
        needed = {draw(st.sampled_from([client.url_key, "url"])): url}
        headers = st.dictionaries(st.sampled_from(["Authorization", "X-Key", "x_key"]), texts, max_size=3)
        types = ["remote"] if client.name == "opencode" else ["http", "streamable-http", "sse"]
        maybe |= {client.headers_key: headers, "type": st.sampled_from(types)}
        if client.forwards_variables:
            maybe |= {"bearer_token_env_var": st.just("T"), "env_http_headers": st.just({"X-Team": "TEAM"})}
    entry = draw(st.fixed_dictionaries(needed, optional=maybe))
    return dict(draw(st.permutations(list(entry.items()))))


@st.composite
def configs(draw):
    client = CLIENTS[draw(st.sampled_from([*CLIENTS, "codex", "codex", "codex"]))]
    servers = draw(st.dictionaries(texts, server_entries(client), min_size=1, max_size=3))
    data = {"before": draw(values), client.tables[0][0]: servers, "after": draw(values)}
    suffix, render = (".toml", as_toml) if client.name == "codex" else (".json", as_jsonc)
    text = render(data, draw(layouts)).replace("\n", draw(st.sampled_from(["\n", "\r\n"])))
    return client, suffix, (draw(st.sampled_from(["", "\ufeff"])) + text).encode()


@given(configs(), st.sampled_from(["untouched", "edited", "folder lost"]))
def test_wrap_then_unwrap(tmp_path, config, meanwhile):
    client, suffix, original = config
    place = Path(tempfile.mkdtemp(dir=tmp_path))
    path, folder = place / f"config{suffix}", place / "data"
    path.write_bytes(original)
    before = read_config(path, client)
    for arm in ("first", "second"):
        request = WrapRequest(
            Path("/opt/bin/mcpwatch"),
            folder,
            arm,
            [server.name for server in before.servers],
            is_file_named=True,
        )
        plan_wrap(read_config(path, client), request).apply()

    wrapped = read_config(path, client)
    assert all(server.is_wrapped and server.tee.option("--arm") == "second" for server in wrapped.servers)
    assert [server.target() for server in wrapped.servers] == [server.target() for server in before.servers]
    assert not plan_wrap(wrapped, request).changes
    assert b"\r" not in original or b"\n" not in wrapped.content.replace(b"\r\n", b"")
    if all("command" in server.raw for server in before.servers):
        assert wrapped.content.count(b"kept") == original.count(b"kept")

    later = (b"# later" if suffix == ".toml" else b"// later") * (meanwhile == "edited")
    path.write_bytes(wrapped.content + later)
    if meanwhile == "folder lost":
        shutil.rmtree(folder)
    plan_unwrap(read_config(path, client), folder, ()).apply()

    after = read_config(path, client)
    assert not any(server.tee for server in after.servers)
    assert [server.target() for server in after.servers] == [server.target() for server in before.servers]
    if meanwhile == "untouched":
        assert after.content == original
    elif meanwhile == "edited":
        assert after.data == before.data
        assert after.content.endswith(later)

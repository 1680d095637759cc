import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpwatch.redact.commands import redact_command
from mcpwatch.redact.text import mask

KEY = "a1B2c3D4e5F6g7H8i9J0hunter2"


@pytest.mark.parametrize(
    "arguments",
    [
        ["--token", "hunter2"],
        ["--figma-api-key=hunter2"],
        ["--apiKey", "hunter2"],
        ["--key", "hunter2"],
        ["-e", "ANYTHING=hunter2"],
        ["--header", "X-Custom: hunter2"],
        ["--header=Authorization:Bearer hunter2"],
        ["Authorization: Bearer hunter2"],
        ["--headers", "X-Api-Key", "hunter2"],
        ["--auth-header", "Basic hunter2"],
        ["X-Api-Key:hunter2"],
        ["-u", "me:hunter2"],
        ["me:hunter2@tcp(db:3306)/shop"],
        ["Server=db;User Id=me;Pwd=hunter2;Timeout=5"],
        ["a=1," * 2000 + "password=hunter2"],
        ["postgres://me:hunter2@db/shop"],
        ["postgres://me:a/b#hunter2@db/shop"],
        ["--url=https://hunter2@host/mcp"],
        ["https://host/mcp?anything=hunter2#hunter2"],
        [f"https://host/s/{KEY}/mcp"],
        ["Server=db;User=me;Password=hunter2"],
        ["--config", '{"apiKey": "hunter2", "url": "https://host/?x=hunter2"}'],
        ["sh", "-c", "A='x hunter2' server --password \"x hunter2\" https://host/?x=hunter2"],
        [KEY],
        ["sk-proj-hunter2-hunter2"],
    ],
)
def test_secrets_leave_a_command(arguments):
    assert "hunter2" not in " ".join(redact_command(["server", *arguments]))


def test_an_ordinary_command_is_kept():
    command = [
        "npx",
        "-y",
        "@scope/server-filesystem@2026.8.31",
        "/my files/a",
        "--port=80",
        "--no-auth",
        "--x",
    ]
    command += ["--max-tokens", "5", "http://localhost:3000/@me/mcp", "C:\\Users\\me\\server.py"]
    command += ["-u", "1000:1000", "image:1@sha256:ab", "Server=db;Timeout=5"]
    assert redact_command(command) == command


@pytest.mark.parametrize(
    "text",
    [
        '{"password": "x \\" hunter2"}',
        "{'client_secret': 'x hunter2'}",
        '{"set-cookie": ["a=1", "b=hunter2"]}',
        "export STRIPE_KEY=hunter2\n",
        "first\npassword: hunter2",
        "Cookie: a=1; b=hunter2",
        "Authorization: Basic hunter2",
        "use Bearer hunter2hunter2",
        f"line\nghp_{KEY}",
        "redis://:hunter2@cache",
        "https://host/?a=1&access_token=hunter2",
        "-----BEGIN RSA PRIVATE KEY-----\nAAAA\nhunter2\n-----END RSA PRIVATE KEY-----",
    ],
)
def test_secrets_are_masked_at_any_depth_of_json(text):
    for _depth in range(3):
        assert "hunter2" not in mask(text)
        text = json.dumps({"text": text, "after": 1})
        assert json.loads(mask(text))["after"] == 1


def test_ordinary_payloads_are_kept():
    text = json.dumps({"progressToken": 4, "max_tokens": 9, "key": "npm_config_registry_url", "token": {}})
    assert mask(text) == text


def test_extra_keys_and_patterns():
    masked = mask('{"E-Mail": "a@b.c", "pin": 1234, "note": "ACME-7"}', ["email", "pin"], [r"ACME-\d+"])
    assert set(json.loads(masked).values()) == {"[masked]"}


fragments = st.sampled_from(["token", "password", ":", "=", '"', "'", "\\", " ", "\n", "1", "x", ",", "é"])
texts = st.lists(fragments, max_size=12).map("".join)


@given(st.dictionaries(texts, texts | st.integers(), min_size=1))
def test_json_stays_json(value):
    assert json.loads(mask(json.dumps([value, 1])))[1] == 1


@pytest.mark.parametrize(
    "unit", ["a", " ", "\\", "token=", "token:'", "://a:", "sk-", '"token":["a",', 'token":\\"']
)
def test_repetitive_text_does_not_hang(unit):
    assert mask(unit * 100_000 + "\n.").endswith(".")

"""Each kind of secret is hidden whole, on screen and in exports, at any depth of JSON."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcpwatch.redact.commands import redact_command
from mcpwatch.redact.redactor import Redactor
from mcpwatch.redact.text import mask

S = "Zq7hunter2Xv"
LONG = S + "a1B2c3D4" * 4
HEX = "0123456789abcdef" * 2
BODY = [f"MIIEvQ/BAD+NBgkq{S}hkiG9w0BAQEFAASC", f"{S}AoIBAQC7VJTUt9Us8cKjMzEf", f"{S}=="]
PEM = ["-----BEGIN RSA PRIVATE KEY-----", *BODY, "-----END RSA PRIVATE KEY-----"]


def prefixed(prefix, lines=PEM):
    return "\n".join(prefix.format(number) + line for number, line in enumerate(lines, 1))


PRIVATE_KEYS = [
    *map(prefixed, ["-", "+", "> ", "# ", "{:>6}\t", "{:>4}→", "{} | ", "keys/id_rsa:{}:", "a.pem-{}-"]),
    prefixed("-", PEM[:3]),
    prefixed("a.pem:{}:", PEM[1:]),
    "\r\n".join(PEM),
    json.dumps(PEM),
    json.dumps([{"line": number, "text": line} for number, line in enumerate(PEM)], indent=1),
    " +\n".join(f'"{line}\\n"' for line in PEM),
]
TAILS = [
    *(f"DB_PASSWORD=ab{mark}{S}" for mark in ["&", " cd ", ";", ",", "'", '"', "\\", "{", "]", "#", "&x="]),
    f"export SMTP_PASSWORD=ab cd {S}",
    f"db:\n  password: ab cd {S}\n",
    f"client_secret = ab cd {S}",
    f"signing in with password: ab cd {S}",
    f"PASSWORD=[ab]{S}",
    f"PASSWORD='ab\"{S}'",
    f"Server=db;Password=ab;{S} x;Timeout=5",
    f"Server=db;Pwd={{ab;{S}}};",
    f"https://host/?password=ab&{S}&page=2",
    f"run --token ab&{S} now",
    *(f"postgres://app:ab{mark}{S}@db" for mark in "/#?@:'"),
    f"postgres://app:12/{S}@db",
    f"smtp://ada@example.com:{S}@mail",
    f"app:{S}@tcp(db:3306)/shop",
    f"sk-ant-api03-ab/cd+{S}",
]
NAMES = [
    f"API_KEY_PROD={S}",
    f"STRIPE_KEY_EU={S}",
    f"GITHUB_TOKEN_2={S}",
    f'{{"passwordConfirmation": "{S}"}}',
    f'API_KEY: str = "{S}"',
    f"const apiKey: string | null = '{S}';",
    f'os.environ["API_KEY"] = "{S}"',
    f'{{"SecretString": "{S}"}}',
    f'{{"secrets": ["a\\"b", "{S}"]}}',
    f"secrets:\n  - first\n  - {S}\n",
    f"ALTER USER app WITH PASSWORD 'it''s {S}';",
    f"CREATE USER app IDENTIFIED BY '{S}';",
    f"machine host login ada password {S}",
    f"https://{S}@host/repo.git",
    f"https://{S}:x-oauth-basic@host",
    f"tool -p {S}",
    f"mysql -u root -p{S} shop",
    f"sshpass -p 'ab {S}' ssh host",
    f'["docker", "login", "-p", "{S}"]',
    f"redis-cli -h cache -a {S}",
]
FORMS = [
    json.dumps({"element": "Password textbox", "ref": "e5", "text": f"a}}{S}"}),
    json.dumps({"text": S, "element": "Password"}, indent=2),
    json.dumps({"selector": "input[type=password]", "value": S}),
    json.dumps({"fields": [{"name": "Password", "type": "textbox", "ref": "e3", "value": S}]}),
    f"await page.getByRole('textbox', {{ name: 'Password' }}).fill('{S}');",
    f'page.fill("#password", "{S}")',
    f'- textbox "Password" [active] [ref=e5]: {S}\n- button',
    f'<input type="password" name="p" value="{S}">',
]
VENDORS = [
    f"SG.{S}.{S}",
    f"xai-{S}",
    *(prefix + LONG for prefix in ["gsk_", "pplx-", "r8_", "glrt-", "xoxc-", "GOCSPX-", "ATATT", "hvs."]),
    *(prefix + LONG for prefix in ["dckr_pat_", "sntrys_", "secret_", "123456789:AA", "abc8Q~", "1//0"]),
]


def versions(text):
    """As the screen and as an export would show it, plain and inside one or two JSON strings."""
    for _depth in range(3):
        yield mask(text, objects=True)
        yield Redactor().text(text)
        with contextlib.suppress(ValueError):
            yield json.dumps(Redactor().value(json.loads(text)))
        text = json.dumps({"text": text, "after": 1})
        assert json.loads(mask(text, objects=True))["after"] == 1


@pytest.mark.parametrize("text", PRIVATE_KEYS + TAILS + NAMES + FORMS + VENDORS)
def test_no_part_of_a_secret_shows(text):
    assert [shown for shown in versions(text) if "hunter2" in shown] == []


@pytest.mark.parametrize(
    "key", [f"key-{HEX}", f"dapi{HEX}", f"SK{HEX}", f"{HEX}-us7", "AKIA" + "QWERTYUI" * 2]
)
def test_keys_without_mixed_case_are_masked(key):
    assert mask(f"use {key} here") == "use [masked] here"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"A=1\nDB_PASSWORD=ab {S}\nB=2", "A=1\nDB_PASSWORD=[masked]\nB=2"),
        (f"https://host/?token={S}&page=2 next", "https://host/?token=[masked]&page=2 next"),
        (f"Server=db;Password={S};Timeout=5", "Server=db;Password=[masked];Timeout=5"),
        (f"postgres://app:a/{S}@db/shop", "postgres://app:[masked]@db/shop"),
        (f"bad token: {S}, try again", "bad token: [masked], try again"),
        (f"a\n{prefixed('+')}\nb", f"a\n+{PEM[0]}[masked]{PEM[-1]}\nb"),
        (
            '[{"name": "User", "value": "ada"}, {"name": "Password", "value": "x"}]',
            '[{"name": "User", "value": "ada"}, {"name": "Password", "value": "[masked]"}]',
        ),
    ],
)
def test_what_surrounds_a_secret_is_kept(text, expected):
    assert mask(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "SyntaxError: Unexpected token '<' in JSON",
        "mkdir -p build2024 && docker run -u app -p 8080:80 image; cargo test -p core; find . -print0",
        "PASSWORD_MIN_LENGTH=12\nTOKEN_URL=https://host/token\nAWS_ACCESS_KEY_ID_FILE=/run/id",
        '{"token_count": 5, "max_tokens": 9, "secret_scanning": "on", "nextPageToken": "abc"}',
        "ssh://git@host/repo.git http://localhost:3000/@me http://[::1]:80/@me",
        "ASIA_PACIFIC_REGION hf_hub_download sk-learn-1.4.2 task-a1b2c3d4e5",
        "token: ${{ secrets.GITHUB_TOKEN }}",
        '{"element": "Search box", "text": "how to reset a password"}',
        "A key file starts with -----BEGIN PRIVATE KEY----- and then holds base64.",
    ],
)
def test_ordinary_text_is_kept(text):
    assert mask(text, objects=True) == text


def test_a_password_after_p_leaves_a_command_and_a_port_or_package_stays():
    for command in (["server", "-p", "swordfish"], ["npx", "-y", "db", "-p", S], ["mysql", f"-p{S}"]):
        assert redact_command(command)[-1].endswith("[redacted]")
    for command in (
        ["docker", "run", "-p", "80:80", "x"],
        ["npx", "-y", "-p", "pkg", "x"],
        ["x", "-p", "/a"],
    ):
        assert redact_command(command) == command


def test_a_password_that_is_a_word_leaves_the_names_in_a_command(monkeypatch):
    monkeypatch.setenv("POSTGRES_PASSWORD", "postgres")
    monkeypatch.setenv("DB_PASSWORD", "warehouse")
    command = ["docker", "run", "postgres", "warehouse-server", "warehouse"]
    assert redact_command(command) == [*command[:-1], "[redacted]"]


FRAGMENTS = [
    *(
        "token",
        "password",
        "PASSWORD ",
        "element",
        "text",
        "value",
        " value=",
        ".fill(",
        "-p",
        " -u ",
        "mysql ",
    ),
    *(PEM[0], PEM[-1], BODY[0], "https://", "x://a:", "@", "sk-", "secrets", ";Pwd=", "- "),
    *":=\"'\\ \n1x,é[]{}();&?/",
]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=8).map("".join)
values = st.recursive(
    texts | st.integers() | st.none(),
    lambda inner: st.lists(inner) | st.dictionaries(texts, inner),
    max_leaves=6,
)


@settings(max_examples=300)
@given(values, st.sampled_from([None, 1]))
def test_json_stays_json(value, indent):
    assert json.loads(mask(json.dumps([value, True], indent=indent), objects=True))[-1] is True

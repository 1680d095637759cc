"""Mask secrets that are known by their shape: vendors' keys, and passwords in URLs and command lines."""

import re
from collections.abc import Iterator

from mcpwatch.redact.names import TOKEN_PREFIXES, is_port
from mcpwatch.redact.strings import replace_spans

Span = tuple[int, int]

WORD_START = re.compile(r"(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[23][0AD])")
# Trying each prefix at every word is slow, so this starts at a prefix's last character and looks behind.
TOKEN = re.compile(
    "|".join(
        rf"{re.escape(last)}(?=[\w-]{{8}})(?:"
        + "|".join(f"(?<={re.escape(prefix)})" for prefix in TOKEN_PREFIXES if prefix[-1] == last)
        + ")"
        for last in sorted({prefix[-1] for prefix in TOKEN_PREFIXES})
    )
)
TOKEN_BODY = re.compile(r"[\w+=~-]++(?:(?:[.%]|\\*+/)[\w+=~-]++)*+")
# Such as the rest of npm_config_registry, ASIA_PACIFIC_1 or sk-learn-1.4.
IDENTIFIER = re.compile(
    r"(?:[_./=-]*+(?:[a-z]++(?:[A-Z][a-z]{2,}+)*+|[A-Z]++|\d{1,4}+)(?![^_./=-]))++[_./=-]*+"
)

_IN_URL = r"""[^\s"\\<>]"""
_IN_USER = r"""[^\s/:@"'\\\[<>?#]"""
_QUOTED_OR_WORD = r"""(?:'([^'"\n\\]++)'|\\*+"([^"\n\\\s,:}\]][^"\n\\]*+)\\*+"|([^\s"'\\-][^\s"\\]*+))"""
# Each pattern hides the group that matched, and is tried only on text that holds its clue, in lower case.
SHAPES = [
    (clue, re.compile(pattern))
    for clue, pattern in (
        # People leave "/", "#" and "@" unescaped in a password, so it reaches to the last "@".
        ("@", rf"://(?<!http://)(?<!https://)(?<!ws://)(?<!wss://){_IN_USER}*+:({_IN_URL}{{1,256}})@"),
        ("@", rf"://(?=[^/@]{{0,256}}@){_IN_USER}*+@{_IN_USER}++:(?!\d++\b)({_IN_URL}{{1,256}})@"),
        # Over HTTP the user's name is often the key.
        (
            "@",
            r"://(?:(?<=http://)|(?<=https://)|(?<=ws://)|(?<=wss://))"
            rf"({_IN_USER}*+:(?!\d{{1,5}}+[/?#),]){_IN_URL}{{0,256}}|{_IN_USER}++)@",
        ),
        ("@", rf"://({_IN_USER}{{16,}}+)@"),
        ("@tcp(", r""":([^\s:"\\]{1,256})@tcp\("""),
        ("=", r"""[?&](?:key|sig|signature|auth|jwt|pass|pwd|X-(?:Amz|Goog)-Signature)=([^\s&"'\\#]++)"""),
        (";pwd=", r""";(?i:pwd)=(\{[^}"\\\n]{0,256}+\}|[^\n;"\\]++)"""),
        (" -u ", r"""-u(?<= -u) '?[A-Za-z][^\s:"'\\]*+:(?!//)([^\s"\\]++)"""),
        (" --user ", r"""--user '?[A-Za-z][^\s:"'\\]*+:(?!//)([^\s"\\]++)"""),
        ("redis-cli", rf"""redis-cli [^\n"\\|;&]{{0,200}}?(?<= )-a {_QUOTED_OR_WORD}"""),
        ("machine ", r"""\blogin [^\s"\\]++(?:\s|\\++n)++password ([^\s"\\]++)"""),  # .netrc
        ("identified ", r"""(?i:identified (?:with \w++ )?by )'((?:[^'"\n\\]|'')++)'"""),
        ("bearer ", r"(?i:bearer (?!authentication\b|authorization\b))([\w.~+/=-]{12,}+)"),
        ("hooks.slack.com", r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/-]++)"),
        ("/api/webhooks/", r"discord(?:app)?\.com/api/webhooks/([\w/-]++)"),
        ("key-", r"\b(key-[0-9a-f]{32})\b"),  # Mailgun
        ("fc-", r"\b(fc-[0-9a-f]{32})\b"),  # Firecrawl
        ("dapi", r"\b(dapi[0-9a-f]{32})"),  # Databricks
        ("secret_", r"\b(secret_[A-Za-z0-9]{40,}+)"),  # Notion
        ("sk_", r"\b(sk_[A-Za-z0-9]{32,}+)"),  # ElevenLabs
        ("re_", r"\b(re_[A-Za-z0-9]{8}_[A-Za-z0-9]{20,}+)"),  # Resend
        ("pat", r"(pat[A-Za-z0-9]{14}\.[0-9a-f]{64})"),  # Airtable
        ("sk", r"(SK[0-9a-f]{32})\b"),  # Twilio
        ("-us", r"\b([0-9a-f]{32}-us\d{1,2})\b"),  # Mailchimp
        (":aa", r":(?<=\d{8}:)(AA[\w-]{30,}+)"),  # Telegram
        ("q~", r"([\w.~-]{3}\dQ~[\w.~-]{30,}+)"),  # Microsoft Entra
        ("1//0", r"(1//0[\w-]{30,}+)"),  # a Google refresh token
    )
]

# The option and its value may be two items of a JSON array.
SHORT_OPTION = re.compile(
    rf"""-p(?<![^\s"']-p)(?P<gap> |\\*+",(?:\s|\\++n)*+(?=\\*+")|(?![\\"])){_QUOTED_OR_WORD}"""
)
SIGNS_IN = re.compile(r"\b(?:mysql\w*|mariadb\w*|mongo\w*|sshpass|login)\b|[ \"](?:-u|--user(?:name)?)\b")
COMMAND_START = re.compile(r"(?s:.*)(?:\n(?! *+\")|\\n(?! *+\\*+\")|[;|&\[{])")
PASSWORD_LIKE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^/.:]{6,200}")


def mask_shapes(text: str, replacement: str) -> str:
    return replace_spans(text, sorted(secret_spans(text)), replacement)


def mask_short_options(text: str, replacement: str) -> str:
    return replace_spans(text, [*_short_options(text)], replacement)


def secret_spans(text: str) -> Iterator[Span]:
    yield from _tokens(text)
    lower = text.lower()
    for clue, shape in SHAPES:
        if clue in lower:
            yield from (match.span(match.lastindex or 0) for match in shape.finditer(text))
    yield from _short_options(text)


def _tokens(text: str) -> Iterator[Span]:
    position = 0
    while clue := TOKEN.search(text, position):
        position = clue.end()
        start = position - max(len(each) for each in TOKEN_PREFIXES if text.endswith(each, 0, position))
        if WORD_START.match(text, start) and (body := TOKEN_BODY.match(text, position)):
            if not IDENTIFIER.fullmatch(body[0]) or _is_one_long_word(body[0]):
                yield start, body.end()
                position = body.end()
            elif len(body[0]) > 200:  # a shorter one is searched again, for a key that follows it
                position = body.end()


def _is_one_long_word(body: str) -> bool:
    """An AWS key id may have no digit."""
    return len(body) >= 16 and body.isalpha()


def _short_options(text: str) -> Iterator[Span]:
    """`-p` also gives ports, paths and packages, so the command or the value has to suggest a password."""
    for option in SHORT_OPTION.finditer(text):
        group = option.lastindex or 0
        before = text[max(0, option.start() - 200) : option.start()]
        command = before[start.end() :] if (start := COMMAND_START.match(before)) else before
        value = option[group]
        if SIGNS_IN.search(command):
            is_password = not is_port(value)
        else:
            is_password = (
                bool(option["gap"] and PASSWORD_LIKE.fullmatch(value[:201])) and "mkdir" not in command
            )
        if is_password:
            yield option.span(group)

"""Hide the values that look like secrets in JSON or free text. JSON stays valid, and time stays linear."""

import re
from collections.abc import Iterable
from functools import lru_cache

from mcpwatch.redact.commands import SECRET_ENDINGS, TOKEN_PREFIXES, is_secret_key, squash

MASK = "[masked]"
VARIABLE_ENDINGS = ("KEY", "PASS", "PAT", "PWD")  # secret as the last word of a name in capitals
NAMING_FIELDS = ("name", "key", "Name", "Key")  # as in {"name": "API_KEY", "value": "…"}
FURTHER_ENDINGS = ("accountkey", "secretkeybase", "passwords", "apikeys")

QUOTE = re.compile(r"""'|(?:\\(?:\\\\)*+)?\"""")
# A name, perhaps quoted, perhaps inside a JSON string, and the sign that gives it a value.
# An option needs no sign, and an XML element has its own.
NAME = re.compile(
    rf"(?<![\w.-])(?:(?<=\\)[nrt])?+(?P<name>(?P<option>--)?+(?:(?<=<)(?P<element>))?+[\w.-]++)"
    rf"(?P<quote>{QUOTE.pattern}|)"
    r"(?P<sign>[ \t]*+(?:=>|:=|=(?!= )|:)|(?(element)>|(?(option)(?:,|[ ](?![-<]))|(?!))))[ \t]*+"
)
JSON_STRING_END = re.compile(r'\\*+"\s*+(?:[,:}\]]|\Z)')
STRING_MARK = re.compile(r"""(?<!\\)\\*+["']|\n""")
NUMBER = re.compile(r"-?\d[\d.eE+-]*+")
PART = re.compile(rf"(?P<quote>{QUOTE.pattern})|(?P<number>{NUMBER.pattern})|\\++[^\\\"]?|[\[\]{{}}]")
STRINGS = re.compile(r"""\[(?:\s*+(\\*+")[^"\\]*+\1\s*+,?)++\]""")
OPENING = re.compile(rf"[\[{{](?:[\[{{\s]|\\++[nrt])*+(?:(?P<quote>{QUOTE.pattern})|-?\d)")
KEY_END = re.compile(r"[ \t]*+:")
# Words that follow such a name in prose and in code.
NO_VALUE = r"(?:to|or|and|is|for|with|flag|option|str|string|int|bool|None|null|true|false)(?![^\s,;)\"'\\])"
YAML_BLOCK = r"""[|>][+-]?(?P<indent>(?:\n|\\++n) ++)[^\n"\\]*+(?:(?P=indent)[^\n"\\]*+)*+"""
BARE_VALUE = re.compile(
    rf"""{YAML_BLOCK}|(?!{NO_VALUE})(?:(?i:bearer|basic|token) )?[^\s"'\\&,;{{}}\[\]]++"""
)
# What stands between the two names in `name: API_KEY, value: …`.
PAIRED_NAME = re.compile(r"""[\\"']*+([\w.-]++)(?:\\++[nrt]|[\\"',\s])++""")
REST_OF_LINE = re.compile(r"""[^\r\n"'\\{}\[\]]++""")
ELEMENT_TEXT = re.compile(r"""[^\r\n"\\<]++(?=<\\*+/)""")
WORD_START = r"(?:(?<![\w-])|(?<=\\[nrt]))"
TOKEN_BODY = r"[\w-]{14}"
URL_PASSWORD = r"""://[^\s/:@"'\\]*+:(?!\d++[?#])([^\s/@"'\\]++(?:@[^\s/@"'\\?#,;]++(?=@))*+)@"""
SIGNED_URL = r"""[?&](?:key|sig|signature|auth|X-Amz-Signature)=([^\s&"'\\#]++)"""
CONNECTION_PASSWORD = r""";(?i:pwd)=([^\s;"'\\]++)"""
CURL_USER = r"""-u(?<= -u) [A-Za-z][^\s:"'\\]*+:(?!//)([^\s"'\\]++)"""
WEBHOOK = r"/(?:(?<=hooks\.slack\.com/)services|(?<=discord\.com/)api/webhooks)/([\w/-]++)"
# Each hides its one group.
SHAPES = re.compile(
    "|".join(
        (
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
            r"""((?:(?:Proc-Type|DEK-Info|Version|Comment):[^\r\n\\"]*+|[A-Za-z0-9+/=]++|\s++|\\++[nr/])++)""",
            WORD_START
            + rf"((?:{'|'.join(map(re.escape, TOKEN_PREFIXES))}){TOKEN_BODY}[\w-]*+(?:\.[\w-]++)*+)",
            r"\b(?i:bearer) (?!(?i:authentication|authorization)\b)([\w.~+/=-]{12,}+)",
            URL_PASSWORD,
            SIGNED_URL,
            CONNECTION_PASSWORD,
            CURL_USER,
            WEBHOOK,
        )
    )
)

# NAME and SHAPES are tried at every word, which is slow. Most text is cleared by these, which start with a
# rare character and then look behind it, and by plain searches for words.
_PREFIX_ENDS = "".join({re.escape(prefix[-1]) for prefix in TOKEN_PREFIXES})
_PREFIXES_BEHIND = "|".join(f"(?<={re.escape(prefix)})" for prefix in TOKEN_PREFIXES)
TOKEN_CLUE = re.compile(rf"[{_PREFIX_ENDS}](?={TOKEN_BODY})(?:{_PREFIXES_BEHIND})")
CLUES = {  # each is tried only on text that holds its character
    "@": re.compile(URL_PASSWORD),
    "=": re.compile(SIGNED_URL),
    ";": re.compile(CONNECTION_PASSWORD),
    "-": re.compile(CURL_USER),
    "/": re.compile(WEBHOOK),
    **{
        letter: re.compile("|".join(f"{word}(?![A-Z])" for word in VARIABLE_ENDINGS if word[0] == letter))
        for letter in {word[0] for word in VARIABLE_ENDINGS}
    },
}
NOT_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())


def _letters(text: str) -> str:
    """A quicker `squash`, which drops all that is not ASCII too."""
    return text.lower().encode("ascii", "ignore").translate(None, NOT_ALPHANUMERIC).decode()


@lru_cache(8)
def _secret_words(keys: tuple[str, ...]) -> list[str]:
    words = {*map(_letters, (*SECRET_ENDINGS, *FURTHER_ENDINGS, *keys))}
    return [word for word in words if not any(other in word for other in words - {word})]


def may_hold_secret(text: str, keys: tuple[str, ...] = ()) -> bool:
    """Quick, and never false for text in which `mask` would find a secret."""
    letters = _letters(text)
    return (
        any(map(letters.__contains__, _secret_words(keys)))
        or any(clue.search(text) for character, clue in CLUES.items() if character in text)
        or TOKEN_CLUE.search(text) is not None
    )


@lru_cache(4096)
def names_secret(name: str, keys: tuple[str, ...] = ()) -> bool:
    words = re.split(r"[\W_]", name)
    is_variable = name.isupper() and len(words) > 1 and words[-1] in VARIABLE_ENDINGS
    squashed = squash(name)
    is_known = is_secret_key(name) or squashed.endswith(FURTHER_ENDINGS)
    return is_variable or is_known or squashed in map(squash, keys)


def mask(
    text: str,
    keys: Iterable[str] = (),
    patterns: Iterable[str | re.Pattern[str]] = (),
    replacement: str = MASK,
    objects: bool = False,
) -> str:
    """`keys` are further field names whose values are hidden, and `patterns` further text to hide.

    With `objects`, so is all that an object under a secret name holds, though in a schema that is no secret.
    """

    def hide_group(match: re.Match[str]) -> str:
        start, end = match.span(match.lastindex or 0)
        if match[0].islower() and match[0].replace("_", "").replace("-", "").isalpha():
            return match[0]  # an identifier, such as npm_config_registry
        return match.string[match.start() : start] + replacement + match.string[end : match.end()]

    keys = tuple(keys)
    if may_hold_secret(text, keys):
        text = _mask_named_values(SHAPES.sub(hide_group, text), keys, replacement, objects)
    for pattern in patterns:
        text = re.sub(pattern, lambda match: replacement if match[0] else "", text)
    return text


def _mask_named_values(text: str, keys: tuple[str, ...], replacement: str, objects: bool) -> str:
    pieces = []
    position = 0
    before: re.Match[str] | None = None
    for match in NAME.finditer(text):
        name = match["name"]
        if name in ("value", "Value") and before and before["name"] in NAMING_FIELDS:
            paired = PAIRED_NAME.match(text, before.end(), match.start("name"))
            name = paired[1] if paired else name
        if match.start() >= position and names_secret(name, keys):
            end, hidden = _masked_value(match, replacement, objects)
            if end > match.end():
                pieces += [text[position : match.end()], hidden]
                position = end
        before = match
    return "".join(pieces) + text[position:]


def _masked_value(name: re.Match[str], replacement: str, objects: bool) -> tuple[int, str]:
    """Where the value that follows a name ends, and what to write in its place."""
    text, start = name.string, name.end()
    name_quote, sign = name["quote"], name["sign"].strip()
    if objects and sign not in ("", ">", ",") and (opening := OPENING.match(text, start)):
        return _masked_parts(text, start, name_quote or opening["quote"] or "", replacement)
    if name_quote and (strings := STRINGS.match(text, start)):
        return strings.end(), f"[{name_quote}{replacement}{name_quote}]"
    if quote := QUOTE.match(text, start):
        # This quote may instead be the end of the JSON string that holds the name.
        if name_quote == quote[0] == '"' or not JSON_STRING_END.match(text, start):
            end = _string_end(text, quote.end(), quote[0])
            return (end if end > quote.end() else start), quote[0] + replacement
        return start, ""
    if name_quote and sign in ":,":
        number = NUMBER.match(text, start)
        return number.end() if number else start, name_quote + replacement + name_quote
    is_header = sign == ":" and squash(name["name"]).endswith(("cookie", "authorization"))
    value = (ELEMENT_TEXT if sign == ">" else REST_OF_LINE if is_header else BARE_VALUE).match(text, start)
    return value.end() if value and sign != "," else start, replacement


def _masked_parts(text: str, start: int, quote: str, replacement: str) -> tuple[int, str]:
    """An array or an object keeps its keys and its layout, and loses its strings and numbers."""
    pieces, position, depth = [], start, 0
    while part := PART.search(text, position):
        end, written = part.end(), part[0]
        if part["quote"]:
            if "\\" in quote and written.endswith('"') and len(written) < len(quote):
                break  # the enclosing JSON string ends first
            end = _string_end(text, end, written)
            closing = written if text.startswith(written, end) else ""
            end += len(closing)
            is_key = closing and KEY_END.match(text, end)
            written = text[part.start() : end] if is_key else written + replacement + closing
        elif part["number"]:
            written = quote + replacement + quote
        pieces += [text[position : part.start()], written]
        position = end
        depth += (part[0] in "[{") - (part[0] in "]}")
        if not depth:
            break
    return position, "".join(pieces)


def _string_end(text: str, start: int, quote: str) -> int:
    """Where the string opened by `quote` ends, at whatever depth of JSON escaping it stands."""
    depth = len(quote) - 1
    for mark in STRING_MARK.finditer(text, start):
        slashes = len(mark[0]) - 1
        if mark[0] == "\n":
            return mark.start()
        if mark[0][-1] == quote[-1] and slashes % (2 * depth + 2) == depth:
            return mark.end() - len(quote)
        if mark[0][-1] == '"' and slashes % 2 == 0:  # the enclosing JSON string ends first
            return mark.end() - 1
    return len(text)


class PrivateKeyLines:
    """A key that is printed line by line has a body that no single line gives away."""

    _BORDER = re.compile(rb"PRIVATE KEY(?: BLOCK)?-----")

    def __init__(self) -> None:
        self.open_streams: set[object] = set()

    def is_body(self, stream: object, line: bytes) -> bool:
        """To be called for each line of free text, in order."""
        if not self._BORDER.search(line):
            return stream in self.open_streams
        (self.open_streams.discard if b"-----END" in line else self.open_streams.add)(stream)
        return False

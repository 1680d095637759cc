"""Hide the values that look like secrets in JSON or free text. JSON stays valid, and time stays linear."""

import re
from collections.abc import Iterable

from mcpwatch.recording.redact import TOKEN_PREFIXES, is_secret_key, squash

MASK = "[masked]"

QUOTE = re.compile(r"""'|(?:\\(?:\\\\)*+)?\"""")
# A name, perhaps quoted, perhaps inside a JSON string, and the sign that gives it a value.
NAME = re.compile(rf"(?<![\w.-])(?:(?<=\\)[nrt])?+([\w.-]++)({QUOTE.pattern}|)[ \t]*+([:=])[ \t]*+")
JSON_STRING_END = re.compile(r'\\*+"\s*+(?:[,:}\]]|\Z)')
STRING_MARK = re.compile(r"""(?<!\\)\\*+["']|\n""")
STRINGS = re.compile(r"""\[(?:\s*+(\\*+")[^"\\]*+\1\s*+,?)++\]""")
NUMBER = re.compile(r"-?\d[\d.eE+-]*+")
BARE_VALUE = re.compile(r"""(?:(?i:bearer|basic|token) )?[^\s"'\\&,;{}\[\]]++""")
REST_OF_LINE = re.compile(r"""[^\r\n"'\\{}\[\]]++""")
WORD_START = r"(?:(?<![\w-])|(?<=\\[nrt]))"
# Each hides its one group.
SHAPES = re.compile(
    "|".join(
        (
            r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----((?:[A-Za-z0-9+/=\s]++|\\++[nr/])++)",
            WORD_START + rf"((?:{'|'.join(map(re.escape, TOKEN_PREFIXES))})[\w-]{{14,}}+(?:\.[\w-]++)*+)",
            r"\b(?i:bearer) ([\w.~+/=-]{12,}+)",
            r"""://[^\s/:@"'\\]*+:([^\s/@"'\\]++)@""",
            r"""[?&](?:key|sig|signature|auth|X-Amz-Signature)=([^\s&"'\\#]++)""",
        )
    )
)


def mask(
    text: str,
    keys: Iterable[str] = (),
    patterns: Iterable[str | re.Pattern[str]] = (),
    replacement: str = MASK,
) -> str:
    """`keys` are further field names whose values are hidden, and `patterns` further text to hide."""

    def hide_group(match: re.Match[str]) -> str:
        start, end = match.span(match.lastindex or 0)
        if match[0].islower() and match[0].replace("_", "").replace("-", "").isalpha():
            return match[0]  # an identifier, such as npm_config_registry
        return match.string[match.start() : start] + replacement + match.string[end : match.end()]

    text = _mask_named_values(SHAPES.sub(hide_group, text), {squash(key) for key in keys}, replacement)
    for pattern in patterns:
        text = re.sub(pattern, lambda match: replacement if match[0] else "", text)
    return text


def _mask_named_values(text: str, keys: set[str], replacement: str) -> str:
    pieces = []
    position = 0
    verdicts: dict[str, bool] = {}
    for match in NAME.finditer(text):
        name, name_quote, sign = match.groups()
        if name not in verdicts:
            is_key_variable = name.isupper() and name.endswith(("_KEY", "_PASS", "_PAT"))
            verdicts[name] = is_key_variable or is_secret_key(name) or squash(name) in keys
        if match.start() < position or not verdicts[name]:
            continue
        start = end = match.end()
        hidden = replacement
        if name_quote and (strings := STRINGS.match(text, start)):
            end, hidden = strings.end(), f"[{name_quote}{replacement}{name_quote}]"
        elif quote := QUOTE.match(text, start):
            # This quote may instead be the end of the JSON string that holds the name.
            if name_quote == quote[0] == '"' or not JSON_STRING_END.match(text, start):
                start = quote.end()
                end = _string_end(text, start, quote[0])
        elif name_quote and sign == ":":
            if number := NUMBER.match(text, start):
                end, hidden = number.end(), name_quote + replacement + name_quote
        else:
            is_header = sign == ":" and squash(name).endswith(("cookie", "authorization"))
            if value := (REST_OF_LINE if is_header else BARE_VALUE).match(text, start):
                end = value.end()
        if end > start:
            pieces += [text[position:start], hidden]
            position = end
    return "".join(pieces) + text[position:]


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

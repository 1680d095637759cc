"""Mask the value that is given to a secret's name, in JSON, YAML, XML, code, a header or a shell."""

import re
from functools import lru_cache

from mcpwatch.redact.names import PASSWORD_WORDS, is_secret_field, normalized
from mcpwatch.redact.strings import JSON_STRING_END, LINE_CHARACTER, QUOTE, string_end

NAME_FIELDS = ("name", "key", "Name", "Key")  # as in `name: API_KEY, value: …`

# A name, perhaps quoted, perhaps inside a JSON string, and the sign that gives it a value.
NAME = re.compile(
    rf"(?<![\w.-])(?:(?<=\\)[nrt])?+(?P<name>(?P<option>--)?+(?:(?<=<)(?P<element>))?+[\w.-]++)"
    rf"(?P<quote>{QUOTE}|)(?P<sign>"
    r"(?::[ ]?[\w.\[\]|& ]{1,40}?|[ ]string)[ ]=(?=[ ](?:'|\\*+\"))"  # with a type: `KEY: str = "…"`
    r"|\]?[ \t]*+(?:=>|:=|=(?!= ))|[ \t]*+:"
    r"|(?(element)>|(?(option)(?:,|[ ](?![-<]))|[ ](?='|\\*+\")))"
    r")[ \t]*+"
)
OPENING_QUOTE = re.compile(QUOTE)
NUMBER = re.compile(r"-?\d[\d.eE+-]*+")
PART = re.compile(rf"(?P<quote>{QUOTE})|(?P<number>{NUMBER.pattern})|\\++[^\\\"]?|[\[\]{{}}]")
_SPACE = r"(?:\s|\\++[nrt])*+"
STRING_ARRAY = re.compile(rf"""\[{_SPACE}(?:{QUOTE})""")
CONTAINER = re.compile(rf"[\[{{](?:[\[{{\s]|\\++[nrt]){{0,400}}+(?:(?P<quote>{QUOTE})|-?\d)")
KEY_END = re.compile(r"[ \t]*+:")
# What stands between the two names in `name: API_KEY, value: …`.
PAIRED_NAME = re.compile(r"""[\\"']*+([\w.-]++)(?:\\++[nrt]|[\\"',\s])++""")

# What follows such a name in prose, in code and in templates, and is no secret.
NO_VALUE = re.compile(
    r"(?:to|or|and|is|for|with|flag|option|str|string|int|bool|None|null|true|false)(?![^\s,;)\"'\\])"
    r"|\$\{\{ ?[\w.]++ ?\}\}|[\[{](?:[\]}\s]|\\++n)"
)
YAML_BLOCK = re.compile(
    r"""[|>][+-]?(?P<indent>(?:\n|\\++n) ++)[^\n"\\]*+(?:(?P=indent)[^\n"\\]*+)*+"""
    r"""|(?P<dash>(?:\n|\\++n) *+- )[^\n"\\]*+(?:(?P=dash)[^\n"\\]*+)*+"""
)


def _value_until(stop: str) -> re.Pattern[str]:
    """An unquoted value. It ends at `stop`, with its line, or with the JSON string that holds it."""
    return re.compile(rf"(?:(?i:bearer|basic|token) )?(?:(?!{stop})(?:{LINE_CHARACTER}))++")


REST_OF_LINE = _value_until(r"\Z")
WORD = _value_until(r"""[,;)}\]'`]{0,9}+(?:\s|\\*+"|\\++[nr]|\Z)(?<!")|[&;,]\w{1,40}+=""")
QUERY_VALUE = _value_until(r"""\s|&[\w.\[\]%-]{1,40}+=|[)'>]|\\*+\"""")
CONNECTION_VALUE = _value_until(r";(?:[\w ]{1,40}+=|\s|\\*+\"|\Z)")
ELEMENT_TEXT = re.compile(r"""[^\r\n"\\<]++(?=<\\*+/)""")
# What comes before a name in the middle of a sentence or of an expression.
MID_LINE = re.compile(r"(?:(?<!\\)[^\W\d]|[(,{`]) *+\Z")


@lru_cache(4096)
def is_secret_name(name: str, keys: tuple[str, ...] = ()) -> bool:
    """`keys` are the user's further names."""
    return is_secret_field(name) or normalized(name) in map(normalized, keys)


def mask_assignments(text: str, keys: tuple[str, ...], replacement: str, objects: bool) -> str:
    pieces = []
    position = 0
    before: re.Match[str] | None = None
    for match in NAME.finditer(text):
        name = match["name"]
        if name in ("value", "Value") and before and before["name"] in NAME_FIELDS:
            paired = PAIRED_NAME.match(text, before.end(), match.start("name"))
            name = paired[1] if paired else name
        if match.start() >= position and is_secret_name(name, keys):
            end, masked = _masked_value(match, replacement, objects)
            if end > match.end():
                pieces += [text[position : match.end()], masked]
                position = end
        before = match
    return "".join(pieces) + text[position:]


def _is_password(name: str) -> bool:
    return normalized(name).endswith(PASSWORD_WORDS)


def _masked_value(name: re.Match[str], replacement: str, objects: bool) -> tuple[int, str]:
    """Where the value that follows a name ends, and what to write in its place."""
    text, start = name.string, name.end()
    name_quote, sign = name["quote"], name["sign"].strip()
    if (
        not sign
        and not name["option"]
        and (name_quote or not (_is_password(name["name"]) or name["name"].isupper()))
    ):
        return start, ""  # `PASSWORD 'x'` gives a value, and "Unexpected token '<'" does not
    container = CONTAINER.match(text, start) if sign not in ("", ">", ",") else None
    if container and (objects or STRING_ARRAY.match(text, start)):
        return _masked_container(name, name_quote or container["quote"] or "", replacement)
    if quote := OPENING_QUOTE.match(text, start):
        # This quote may instead be the end of the JSON string that holds the name.
        is_json_value = name_quote == quote[0] != "'" and sign == ":"
        if text.startswith(quote[0], quote.end()) or (
            JSON_STRING_END.match(text, start) and not is_json_value
        ):
            return start, ""
        return string_end(text, quote.end(), quote[0]), quote[0] + replacement
    if name_quote and sign in ":,":
        number = NUMBER.match(text, start)
        return number.end() if number else start, name_quote + replacement + name_quote
    if sign == "," or (container and container["quote"]) or NO_VALUE.match(text, start):
        return start, ""
    value = YAML_BLOCK.match(text, start) or _unquoted_value(name).match(text, start)
    return value.end() if value else start, replacement


def _unquoted_value(name: re.Match[str]) -> re.Pattern[str]:
    """How far a value reaches depends on where it stands. In doubt, it takes the rest of the line."""
    sign, before = name["sign"].strip(), name.string[max(0, name.start("name") - 20) : name.start("name")]
    if sign == ">":
        return ELEMENT_TEXT
    if name["option"]:
        return WORD
    if sign == "=" and before.endswith(("?", "&")):
        return QUERY_VALUE
    if sign == "=" and before.endswith(";"):
        return CONNECTION_VALUE
    if name["name"].isupper() or normalized(name["name"]).endswith(("cookie", "authorization")):
        return REST_OF_LINE
    if _is_password(name["name"]) and not before.endswith("("):
        return REST_OF_LINE
    return WORD if MID_LINE.search(before) else REST_OF_LINE


def _masked_container(name: re.Match[str], quote: str, replacement: str) -> tuple[int, str]:
    """An array or an object keeps its keys and its layout, and loses its strings and numbers."""
    text, is_json = name.string, '"' in name["quote"]
    pieces: list[str] = []
    position, depth = name.end(), 0
    while part := PART.search(text, position):
        end, written = part.end(), part[0]
        if part["quote"]:
            is_shallower = "\\" in quote and written.endswith('"') and len(written) < len(quote)
            if is_shallower or (not is_json and JSON_STRING_END.match(text, part.start())):
                break  # the enclosing JSON string ends first
            if not text.startswith(written, end):
                end = string_end(text, end, written)
            closing = written if text.startswith(written, end) else ""
            end += len(closing)
            is_key = closing and KEY_END.match(text, end)
            written = text[part.start() : end] if is_key else written + replacement + closing
            if not closing:
                return end, "".join([*pieces, text[position : part.start()], written])
        elif part["number"]:
            written = quote + replacement + quote if is_json else replacement
        pieces += [text[position : part.start()], written]
        position = end
        depth += (part[0] in "[{") - (part[0] in "]}")
        if not depth:
            break
    return position, "".join(pieces)

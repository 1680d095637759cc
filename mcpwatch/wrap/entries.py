"""One server's entry, with and without the tee. Pure data: `splice.py` makes the text follow.

A wrapped entry holds all that is needed to undo it, so unwrapping survives the loss of the data folder.
"""

import re
from dataclasses import dataclass
from typing import Any

from mcpwatch.wrap.clients import URL_KEYS, Client

Entry = dict[str, Any]
Options = list[tuple[str, str]]

PROGRAM = re.compile(r"(?:^|[/\\])mcpwatch(?:-tui)?(?:\.exe)?$", re.IGNORECASE)
ABSOLUTE_PATH = re.compile(r"[/\\]|[A-Za-z]:[/\\]")
URL_VARIABLE = "MCPWATCH_URL"
HEADER_VARIABLE = "MCPWATCH_HEADER_"
# Codex's ways to take a header from its own environment.
BEARER_KEY = "bearer_token_env_var"
HEADER_VARIABLES_KEY = "env_http_headers"
FORWARDED_KEY = "env_vars"
# With these, Python ignores its PYTHON* variables and the working folder, and passes both on to the server.
ISOLATED_ARGUMENTS = ["-E", "-P", "-m", "mcpwatch"]


@dataclass(frozen=True)
class TeeCommand:
    """A `mcpwatch tee` command line."""

    program: list[str]
    options: Options
    server: list[str]

    def option(self, flag: str) -> str | None:
        return dict(self.options).get(flag)

    @property
    def is_isolated(self) -> bool:
        return self.program[1:] == ISOLATED_ARGUMENTS

    @property
    def is_from_wrap(self) -> bool:
        """Whether it has the form that `wrap` writes, as opposed to one typed by hand."""
        leading = [flag for flag, _ in self.options[:2]]
        is_absolute = (len(self.program) == 1 or self.is_isolated) and bool(
            ABSOLUTE_PATH.match(self.program[0])
        )
        return is_absolute and leading == ["--name", "--dir"]

    @property
    def words(self) -> list[str]:
        options = [word for option in self.options for word in option]
        return [*self.program, "tee", *options, *(["--", *self.server] if self.server else [])]


def parse_tee(words: list[str]) -> TeeCommand | None:
    # The program may be several words, such as `python -m mcpwatch`.
    starts = (at for at in range(1, len(words)) if words[at] == "tee" and PROGRAM.search(words[at - 1]))
    start = next(starts, None)
    if start is None:
        return None
    rest = words[start + 1 :]
    options: Options = []
    while rest and rest[0].startswith("--"):
        word = rest.pop(0)
        if word == "--":
            break
        flag, equals, value = word.partition("=")
        options.append((flag, value if equals or not rest else rest.pop(0)))
    return TeeCommand(words[:start], options, rest)


def command_of(entry: Entry) -> list[str] | None:
    """The words that start a local server; None when there are none, or they are not all text."""
    nested = table_at(entry, "command")  # Zed's older form
    command: Any = nested.get("path") or entry.get("command")
    args = (nested or entry).get("args") or []
    words = command if isinstance(command, list) else [command, *args] if isinstance(args, list) else []
    return words if words and words[0] and all(isinstance(word, str) for word in words) else None


def url_key_of(entry: Entry) -> str | None:
    return next((key for key in URL_KEYS if entry.get(key) and isinstance(entry[key], str)), None)


def uses_sse(entry: Entry, url_key: str) -> bool:
    """Some clients try Streamable HTTP and fall back to SSE; for those, the path is the only sign."""
    if url_key == "httpUrl" or "http" in str(entry.get("type", "")).lower():
        return False
    return entry.get("type") == "sse" or bool(re.search(r"/sse/?(?:\?|$)", entry[url_key]))


def table_at(entry: Entry, key: str) -> Entry:
    value = entry.get(key)
    return value if isinstance(value, dict) else {}


def list_at(entry: Entry, key: str) -> list[Any]:
    value = entry.get(key)
    return value if isinstance(value, list) else []


def is_switched_off(entry: Entry) -> bool:
    return entry.get("disabled") is True or entry.get("enabled") is False


def shape_of(entry: Entry, client: Client) -> Entry:
    """What an entry loses when it is wrapped: its type, its URL's key, and its empty keys. Never a secret."""
    source = table_at(entry, "command") or entry
    droppable = ("args", "oauth", client.env_key, client.headers_key, HEADER_VARIABLES_KEY, FORWARDED_KEY)
    shape = {key: source[key] for key in droppable if key in source and not source[key]}
    if isinstance(entry.get("type"), str):
        shape["type"] = entry["type"]
    if url_key := url_key_of(entry):
        shape[url_key] = ""
    return shape


def with_command(entry: Entry, words: list[str], shape: Entry) -> Entry:
    """A local entry with another command line."""
    command = entry["command"]
    if isinstance(command, list):
        return entry | {"command": words}
    if isinstance(command, dict):
        return entry | {"command": _with_words(command, "path", words, shape)}
    return _with_words(entry, "command", words, shape)


def _with_words(entry: Entry, key: str, words: list[str], shape: Entry) -> Entry:
    args = {"args": words[1:]} if words[1:] else {"args": shape["args"]} if "args" in shape else {}
    return _replacing(entry, [key, "args"], {key: words[0], **args})


def _replacing(entry: Entry, old_keys: list[str], new: Entry) -> Entry:
    """The entry with `new` in the place of the first old key, and none of the other old keys."""
    result: Entry = {}
    for key, value in entry.items():
        if key == old_keys[0]:
            result |= new
        elif key not in old_keys and key not in new:
            result[key] = value
    return result


def with_bridge(entry: Entry, client: Client, tee: TeeCommand, hide_url: bool) -> Entry:
    """A remote entry as a local one. Header values go by environment, which other users cannot read."""
    url_key = url_key_of(entry)
    assert url_key
    env = dict(table_at(entry, client.env_key))
    if hide_url:
        env[URL_VARIABLE] = entry[url_key]
    options = [*tee.options, ("--url-env", URL_VARIABLE) if hide_url else ("--url", entry[url_key])]
    if uses_sse(entry, url_key):
        options.append(("--transport", "sse"))
    for header, value in table_at(entry, client.headers_key).items():
        variable = HEADER_VARIABLE + re.sub(r"[^A-Z0-9]", "_", header.upper())
        while variable in env:
            variable += "_"
        env[variable] = value
        options.append(("--header-env", f"{header}={variable}"))

    old_keys = [url_key, "args", client.env_key, client.headers_key]
    forwarded = []
    if client.forwards_variables:
        old_keys += [HEADER_VARIABLES_KEY, BEARER_KEY, FORWARDED_KEY]
        for header, variable in table_at(entry, HEADER_VARIABLES_KEY).items():
            options.append(("--header-env", f"{header}={variable}"))
            forwarded.append(variable)
        if variable := entry.get(BEARER_KEY, ""):
            options.append(("--bearer-env", variable))
            forwarded.append(variable)
    if not entry.get("oauth"):
        old_keys.append("oauth")

    words = TeeCommand(tee.program, options, []).words
    new: Entry = {"command": words} if client.command_is_list else {"command": words[0], "args": words[1:]}
    new |= {key: value for key, value in ((FORWARDED_KEY, forwarded), (client.env_key, env)) if value}
    return _retyped(_replacing(entry, old_keys, new), client.local_type)


def with_variables_passed(entry: Entry, client: Client, names: list[str]) -> Entry:
    """A local entry that asks the client for these variables of its own."""
    if not names:
        return entry
    if client.forwards_variables:
        return entry | {FORWARDED_KEY: [*names, *list_at(entry, FORWARDED_KEY)]}
    references = {name: _reference_to(name) for name in names}
    return entry | {client.env_key: table_at(entry, client.env_key) | references}


def _reference_to(name: str) -> str:
    return f"${{{name}:-}}"


def without_tee(entry: Entry, client: Client, tee: TeeCommand, shape: Entry) -> Entry | None:
    """The entry as it would be with no tee; None if it has been edited so that it names no server."""
    if tee.server:
        return with_command(entry, tee.server, shape)
    env = {
        name: value for name, value in table_at(entry, client.env_key).items() if value != _reference_to(name)
    }
    url = tee.option("--url") or env.pop(tee.option("--url-env") or "", None)
    if not url:
        return None
    is_sse = tee.option("--transport") == "sse"
    usual_key = client.sse_url_key if is_sse or "type" in entry else client.url_key
    url_key = next((key for key in URL_KEYS if key in shape), usual_key)

    headers, header_variables = {}, {}
    for header, _, variable in (
        value.partition("=") for flag, value in tee.options if flag == "--header-env"
    ):
        if variable in env:
            headers[header] = env.pop(variable)
        elif client.forwards_variables or not tee.is_from_wrap:
            header_variables[header] = variable
    restored = {
        url_key: url,
        client.env_key: env,
        client.headers_key: headers,
        HEADER_VARIABLES_KEY: header_variables,
        BEARER_KEY: tee.option("--bearer-env"),
    }
    new = {key: value for key, value in restored.items() if value}
    old_keys = ["command", "args", client.env_key, FORWARDED_KEY]
    new |= {key: value for key, value in shape.items() if key not in new and key in old_keys}
    new |= {key: value for key, value in shape.items() if key not in new and key not in entry}
    remote_type = shape.get("type") or (client.sse_type if is_sse else client.http_type)
    return _retyped(_replacing(entry, old_keys, new), remote_type)


def _retyped(entry: Entry, kind: str) -> Entry:
    return entry | {"type": kind} if "type" in entry else entry

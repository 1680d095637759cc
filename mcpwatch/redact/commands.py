"""Keep secrets out of the command lines and URLs that mcpwatch writes down.

The stdio tee imports this, so the usual command line is handled without `re`.
"""

import os

from mcpwatch.redact.names import TOKEN_PREFIXES, is_port, is_secret_setting, normalized

REDACTED = "[redacted]"

USER_OPTIONS = ("-u", "--user")
VARIABLE_OPTIONS = ("-e", "--env")
# After these, -p gives a package, a project, a prompt or a folder.
NO_PASSWORD_AFTER = (
    "npx",
    "bunx",
    "dlx",
    "uv",
    "uvx",
    "cargo",
    "compose",
    "mkdir",
    "claude",
    "gemini",
    "copilot",
)
MAX_ASSIGNMENTS = 100  # in one word; each costs a level of recursion


def _is_header_option(word: str) -> bool:
    return word == "-H" or (word.startswith("--") and word.endswith(("-header", "-headers")))


def _looks_like_token(word: str) -> bool:
    if len(word) < 16 or not word.isascii() or "/" in word:
        return False
    if word.startswith(TOKEN_PREFIXES) and not word.replace("-", "").replace("_", "").isalpha():
        return True
    if word.count("-") == 4 and len(word) == 36 and not word.strip("0123456789abcdefABCDEF-"):
        return True
    runs = "".join(character if character.isalnum() else " " for character in word).split()
    return any(len(run) >= 16 and not run.isalpha() and not run.isdigit() for run in runs)


def redact_path(target: str) -> str:
    """A path and query, without the query's values or any segment that looks like a key."""
    path, _, query = target.partition("#")[0].partition("?")
    segments = path.split("/")
    path = "/".join(
        REDACTED if segment and (_looks_like_token(segment) or is_secret_setting(before)) else segment
        for before, segment in zip(["", *segments], segments, strict=False)
    )
    if not query:
        return path
    pairs = (pair.partition("=") for pair in query.split("&"))
    return path + "?" + "&".join(f"{key}={REDACTED}" if equals else REDACTED for key, equals, _ in pairs)


def redact_url(url: str) -> str:
    scheme, separator, rest = url.partition("://")
    # People leave "/" and "#" unescaped in passwords, so "user:" at the start reaches to the last "@".
    user, at, _ = rest.partition("?")[0].rpartition("@")
    first = user.partition("/")[0]
    if at and (first == user or (":" in first and not first.rpartition(":")[2].isdigit())):
        separator, rest = f"{separator}{REDACTED}@", rest[len(user) + 1 :]
    host_length = min((rest + mark).index(mark) for mark in "/?#;")
    host, target = rest[:host_length], rest[host_length:]
    return scheme + separator + host + (f";{REDACTED}" if target.startswith(";") else redact_path(target))


def _redact_argument(argument: str, option: str) -> str:
    """`option` is the option that this argument may be the value of."""
    if _is_header_option(option) and not argument.startswith("--"):
        name, colon, _ = argument.partition(":")
        return f"{name}: {REDACTED}" if colon and name.replace("-", "").isalnum() else REDACTED
    if option.startswith("-") and is_secret_setting(option) and not argument.startswith("--"):
        return REDACTED
    if option in USER_OPTIONS and ":" in argument and not argument.replace(":", "").isdigit():
        return f"{argument.partition(':')[0]}:{REDACTED}"
    if ";" in argument and "=" in argument and not any(mark in argument for mark in '{"\n'):
        return ";".join(map(_redact_setting, argument.split(";")))
    name, equals, value = argument.partition("=")
    if equals and normalized(name) and not any(mark in name for mark in " /{\"'"):
        if name.startswith("-"):
            return f"{name}={_redact_argument(value, name)}"
        is_secret = name.isupper() or option in VARIABLE_OPTIONS or is_secret_setting(name)
        if is_secret or value.count("=") > MAX_ASSIGNMENTS:
            return f"{name}={REDACTED}"
        return f"{name}={_redact_argument(value, '')}"
    if any(mark in argument for mark in ' \n\t{"'):
        return _redact_script(argument)
    if "://" in argument:
        return redact_url(argument)
    name, colon, _ = argument.partition(":")
    if colon and is_secret_setting(name):
        return f"{name}:{REDACTED}"
    login, at, host = argument.rpartition("@")
    if at and ":" in login and "/" not in name and not host.startswith("sha256:"):  # me:password@tcp(db)/shop
        return f"{name}:{REDACTED}@{host}"
    return REDACTED if _looks_like_token(argument) else argument


def _redact_setting(setting: str) -> str:
    """One part of a connection string, such as `Pwd=x`, or one command of a script."""
    name = setting.partition("=")[0]
    return (
        f"{name}={REDACTED}"
        if "=" in setting and is_secret_setting(name.strip())
        else _redact_argument(setting, "")
    )


def _redact_script(script: str) -> str:
    """An argument that is itself a command line or JSON, as after `sh -c`."""
    import re

    from mcpwatch.redact.text import mask

    previous = ""

    def redact_word(match: re.Match[str]) -> str:
        nonlocal previous
        option, previous = previous, match[0]
        bare = re.sub(r"[\s{}\"']", "", match[0])
        redacted = _redact_argument(bare, option if "=" not in option else "")
        return match[0] if redacted == bare else redacted

    return re.sub(r"""(?:"[^"]*"|'[^']*'|\S)+""", redact_word, mask(script, replacement=REDACTED))


def _without_known_secrets(argument: str, secrets: list[str]) -> str:
    for secret in secrets:
        # A password that is a short word, such as "postgres", is also part of names and paths.
        if argument == secret or not (secret.isalpha() and len(secret) < 12):
            argument = argument.replace(secret, REDACTED)
    return argument


def _may_be_password(word: str) -> bool:
    return bool(word) and not word.startswith(("-", "/", "./", "../", "~/")) and not is_port(word)


def redact_command(command: list[str]) -> list[str]:
    secrets = [
        value
        for name, value in os.environ.items()
        if len(value) >= 8 and value.upper() not in name and is_secret_setting(name)
    ]
    redacted = []
    launcher_options = False
    for earlier, before, argument in zip(["", "", *command], ["", *command], command, strict=False):
        if os.path.splitext(os.path.basename(before))[0] in NO_PASSWORD_AFTER:
            launcher_options = True
        elif before == "--" or (before[:1] != "-" and earlier != "-p" and before not in ("run", "tool")):
            launcher_options = False
        argument = _without_known_secrets(argument, secrets)
        # Some bridges take a header as two words: --headers NAME VALUE.
        is_header_value = _is_header_option(earlier) and ":" not in before and not argument.startswith("-")
        if is_header_value or (before == "-p" and not launcher_options and _may_be_password(argument)):
            redacted.append(REDACTED)
        elif argument.startswith("-p") and len(argument) > 8 and not argument.replace("-", "").isalpha():
            is_attached = _may_be_password(argument[2:]) and "=" not in argument.rstrip("=")  # as for mysql
            redacted.append(f"-p{REDACTED}" if is_attached else _redact_argument(argument, ""))
        else:
            redacted.append(_redact_argument(argument, before if "=" not in before else ""))
    return redacted

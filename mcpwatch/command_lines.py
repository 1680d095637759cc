"""Split, show and start commands by the rules of this system: a POSIX shell's, or those of Windows."""

import errno
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence

IS_WINDOWS = sys.platform == "win32"
# On Windows, the flag that keeps Ctrl+C from a process, as `start_new_session` does elsewhere.
OWN_PROCESS_GROUP: int = getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0)
# No AutoRun command, no !variables!, and only the outer quotes are taken off what follows.
CMD = ["cmd.exe", "/d", "/e:on", "/v:off", "/s", "/c"]
WINDOWS_PIECE = (
    r""""(?:\\[\\"]|""|[^"])*+"|'[^']*'|[^\s"']+"""  # of a word: in either kind of quotes, or bare
)
NEEDS_NO_QUOTES = re.compile(r"[\w@+:./\\~-]+")
# The last line of the .cmd file that npm writes for an installed program.
NPM_SHIM = re.compile(r'^(?:endLocal & .* & (?P<node>"%_prog%") +)?"%dp0%\\(?P<target>[^"%]+)" +%\*$', re.M)


def split_command(text: str) -> list[str]:
    """On Windows a backslash is part of a path, and no escape. Raises ValueError for an unclosed quote."""
    if not IS_WINDOWS:
        return shlex.split(text)
    if not re.fullmatch(rf"(?:\s|{WINDOWS_PIECE})*+", text):
        raise ValueError("No closing quotation")
    words = re.findall(f"(?:{WINDOWS_PIECE})+", text)
    return ["".join(map(_unquoted, re.findall(WINDOWS_PIECE, word))) for word in words]


def _unquoted(piece: str) -> str:
    if piece[0] != '"':
        return piece.strip("'")
    # Backslashes count in pairs only before a quote.
    return re.sub(r'((?:\\\\)*)(\\"|""|\Z)', lambda end: end[1][::2] + end[2][1:], piece[1:-1])


def join_command(words: Sequence[str]) -> str:
    """The command as a person would type it."""
    return " ".join(map(_in_double_quotes, words)) if IS_WINDOWS else shlex.join(words)


def shell_command(script: str) -> list[str]:
    if not IS_WINDOWS:
        return ["sh", "-c", script]
    # Without the last part, a program that is not found would give status 1, like one that ran and failed.
    lines = [*filter(None, map(str.strip, script.splitlines())), "call exit %^errorlevel%"]
    return [*CMD, " & ".join(lines)]


def shell_quote(word: str) -> str:
    return _quoted_for_cmd(word) if IS_WINDOWS else shlex.quote(word)


def _in_double_quotes(word: str) -> str:
    if NEEDS_NO_QUOTES.fullmatch(word):
        return word
    # Programs halve the backslashes before a quote. A doubled quote, unlike \", keeps cmd.exe within quotes.
    return '"' + re.sub(r'(\\+)(?="|\Z)', r"\1\1", word).replace('"', '""') + '"'


def _quoted_for_cmd(word: str) -> str:
    # cmd.exe expands %NAME% even within quotes. An empty slice of %cd% after each % leaves it no name.
    return _in_double_quotes(word).replace("%", "%%cd:~,%")


def windows_command_line(command: Sequence[str]) -> str:
    """What to hand to Windows so that the program gets these very arguments, even if it is a batch file."""
    if list(command[:-1]) == CMD:
        return f'{_cmd()} "{command[-1]}"'
    program, arguments = _find_program(command[0]), command[1:]
    if not program.lower().endswith((".cmd", ".bat")):
        return subprocess.list2cmdline([program, *arguments])
    if behind_shim := _behind_npm_shim(program):
        return subprocess.list2cmdline([*behind_shim, *arguments])
    if any("\n" in word or "\r" in word for word in arguments):
        raise OSError(errno.EINVAL, "a batch file cannot take an argument of several lines")
    return f'{_cmd()} "{" ".join(map(_quoted_for_cmd, [program, *arguments]))}"'


def _cmd() -> str:
    """By its full path, since Windows would look in the working folder first."""
    system = os.path.join(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32")
    return subprocess.list2cmdline([os.path.join(system, CMD[0]), *CMD[1:]])


def _find_program(name: str) -> str:
    """Unlike `shutil.which`, this never picks the shell script `npx` that lies beside `npx.cmd`."""
    endings = (".com", ".exe", ".bat", ".cmd")
    names = [name] if name.lower().endswith(endings) else [name + ending for ending in endings]
    folders = [""] if os.path.dirname(name) else ["", *os.get_exec_path()]
    paths = (os.path.join(folder.strip('"'), each) for folder in folders for each in names)
    if found := next(filter(os.path.isfile, paths), None):
        return os.path.abspath(found)
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), name)


def _behind_npm_shim(path: str) -> list[str] | None:
    """The command that npm's batch file would run. Run directly, it can take a long prompt of several lines."""
    with open(path, encoding="utf-8", errors="replace") as file:
        text = file.read()
    shim, folder = NPM_SHIM.search(text), os.path.dirname(path)
    if (
        not shim or "@SET " in text or not text.startswith("@ECHO off\nGOTO start\n")
    ):  # @SET: it has variables
        return None
    target = os.path.join(folder, *shim["target"].split("\\"))
    if not shim["node"]:
        return [target] if target.lower().endswith(".exe") else None
    if 'SET "_prog=node"' not in text:
        return None
    beside = os.path.join(folder, "node.exe")
    node = beside if os.path.isfile(beside) else _find_program("node")
    return [node, target] if node.lower().endswith(".exe") else None

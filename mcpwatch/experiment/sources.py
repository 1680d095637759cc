"""Find the source files behind a command, so that an edit to a server is noticed."""

import ast
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import file_digest, sha256
from itertools import pairwise
from pathlib import Path

from mcpwatch.command_lines import split_command
from mcpwatch.compare.runs_csv import EXPERIMENT_LOCK

SCRIPT_SUFFIXES = (".js", ".mjs", ".cjs", ".ts", ".mts", ".jsx", ".tsx")
CODE_SUFFIXES = (
    ".py",
    *SCRIPT_SUFFIXES,
    ".sh",
    ".rb",
    ".php",
    ".go",
    ".rs",
    ".java",
    ".kt",
    ".cs",
    ".jar",
    ".dll",
)
# Other files that a command names, such as a database or a log, may be written by the cells themselves.
SETTINGS_SUFFIXES = (".toml", ".yaml", ".yml")
BEFORE_PROJECT_FOLDER = (
    "--directory",
    "--project",
    "--prefix",
    "--from",
    "--with-editable",
    "run",
    "node",
    "cd",
)
SKIPPED_FOLDERS = ("node_modules", "__pycache__", "venv", "target", "obj")
LAUNCHER = re.compile(
    r"(python|node|npx|npm|uvx?|(ba|da|z)?sh|env|docker|deno|bunx?|java|go|cargo)[\d.]*(\.exe)?"
)
RELATIVE_IMPORT = re.compile(r"""(?:from|import|require)\s*\(?\s*["'](\.\.?/[^"']+)["']""")


def files_behind(words: list[str], env: dict[str, str]) -> set[Path]:
    """The programs, scripts, modules and project folders that these words name, and what they import nearby."""
    words = list(_split_further(words))
    roots = [Path(each) for each in env.get("PYTHONPATH", "").split(os.pathsep) if os.path.isabs(each)]
    found: list[Path] = []
    for before, word in pairwise(["--", *words]):
        if before == "--" and not os.path.dirname(word):  # a program, perhaps behind a proxy
            word = shutil.which(word, path=env.get("PATH")) or word
        path = Path(word)
        if before == "-m":
            found += _module_files(word, roots)
        elif not path.is_absolute():
            continue
        elif os.path.isdir(path) and before in BEFORE_PROJECT_FOLDER:
            found += (file for file in files_in(path) if file.suffix in CODE_SUFFIXES)
        elif os.path.isfile(path):
            roots += _editable_folders(path)
            is_program = os.access(path, os.X_OK) and path.suffix in ("", ".exe")
            if path.suffix in CODE_SUFFIXES + SETTINGS_SUFFIXES or (
                is_program and not LAUNCHER.fullmatch(path.name)
            ):
                found.append(path.resolve())
                roots.append(path.resolve().parent)
    files: set[Path] = set()
    while found:
        if (file := found.pop()) not in files:
            files.add(file)
            found += _imports(file, roots)
    return files


def files_in(path: Path) -> Iterator[Path]:
    """A file, or those in a folder, less hidden folders, packages and experiments' results."""
    if path.is_file():
        yield path
    for folder, subfolders, names in os.walk(path):
        subfolders[:] = [
            name
            for name in subfolders
            if name not in SKIPPED_FOLDERS
            and name[0] != "."
            and not Path(folder, name, EXPERIMENT_LOCK).exists()
        ]
        yield from filter(Path.is_file, (Path(folder, name) for name in names))


def digest_of(files: Iterable[Path]) -> str:
    """Of their contents alone, so that a move changes nothing."""
    digests = []
    for path in files:
        with suppress(OSError), path.open("rb") as file:
            digests.append(file_digest(file, "sha256").digest())
    return sha256(b"".join(sorted(digests))).hexdigest()[:16]


def _split_further(words: list[str]) -> Iterator[str]:
    """A shell's script becomes its words, and --option=value two words."""
    for before, word in pairwise(["", *words]):
        if before == "-c":
            with suppress(ValueError):
                yield from _split_further([each.rstrip(";") for each in split_command(word)])
        else:
            yield from word.split("=", 1) if word.startswith("--") else [word]


def _editable_folders(program: Path) -> list[Path]:
    """Where `pip install -e` has pointed the Python environment that this program is in."""
    environment = program.parent.parent
    lists = [
        *environment.glob("lib/python*/site-packages/*.pth"),
        *environment.glob("Lib/site-packages/*.pth"),
    ]
    lines = (
        line for each in lists for line in each.read_text(encoding="utf-8", errors="replace").splitlines()
    )
    return [Path(line) for line in lines if os.path.isabs(line) and os.path.isdir(line)]


def _module_files(name: str, roots: list[Path]) -> Iterator[Path]:
    """A module, or the whole package that it is in. mcpwatch's own does not count: an upgrade is no edit."""
    top = name.partition(".")[0]
    if top.isidentifier() and top != "mcpwatch" and top not in sys.stdlib_module_names:
        for root in roots:
            yield from files_in(root / f"{top}.py")
            yield from (file for file in files_in(root / top) if file.suffix == ".py")


def _imports(file: Path, roots: list[Path]) -> Iterator[Path]:
    if file.suffix not in (".py", "", *SCRIPT_SUFFIXES):
        return
    try:
        with file.open("rb") as opened:
            source = opened.read(1 << 20)
        if file.suffix in SCRIPT_SUFFIXES:
            for name in RELATIVE_IMPORT.findall(source.decode(errors="replace")):
                stem = re.sub(r"\.[mc]?[jt]sx?$", "", name)
                ends = (*SCRIPT_SUFFIXES, "/index.js", "/index.ts")
                yield from filter(Path.is_file, ((file.parent / f"{stem}{end}").resolve() for end in ends))
            return
        nodes = list(ast.walk(ast.parse(source)))
    except (OSError, SyntaxError, ValueError, RecursionError):
        return
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    for name in {name.partition(".")[0] for name in names}:
        yield from _module_files(name, roots)

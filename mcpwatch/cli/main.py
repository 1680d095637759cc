"""The command group. A command's module is imported only when that command runs."""

import importlib
import io
import os
import sys
from typing import Any

import click

from mcpwatch import __version__
from mcpwatch.errors import UserError
from mcpwatch.text import printable

SECTIONS = {
    "Watch": {
        "watch": "Open the live monitor.",
        "status": "Print one line for tmux or Claude Code's status line.",
        "demo": "See mcpwatch work, with a scripted client and no set-up.",
        "replay": "Play sessions back, alone or side by side.",
        "sessions": "List recordings and agent transcripts.",
    },
    "Attach": {
        "wrap": "Set up a client to record its MCP servers.",
        "unwrap": "Undo wrap.",
        "tee": "Relay one server and record its traffic.",
        "login": "Sign in to a remote server with OAuth.",
        "probe": "Count the tokens of a server's tool menu, with no agent.",
    },
    "Measure": {
        "history": "Total the bill over weeks, by server, tool, project or day.",
        "report": "Print a session's figures.",
        "findings": "Say what to change, and what it would save.",
        "snapshot": "Save figures as TOML.",
        "export": "Write calls as CSV, JSON Lines, spans, or a masked recording.",
    },
    "Compare": {
        "compare": "Compare setups (arms), and say which did better.",
        "check": "Fail when a session is over budget or worse than a snapshot.",
        "mark": "Label a session with its arm, task, run and verdict.",
        "run": "Run an experiment: every task in every arm.",
        "rerun": "Send a session's calls to another server.",
    },
    "Maintain": {
        "doctor": "Check the installation and the wrapped configs.",
        "prune": "Delete old recordings.",
        "completion": "Print the shell completion script.",
    },
}
COMMANDS = {name: summary for section in SECTIONS.values() for name, summary in section.items()}
DEFAULT_COMMAND = "watch"


class Failure(click.ClickException):
    """Bad input. Exit status 1 is kept for "check found a breach"."""

    exit_code = 2

    def format_message(self) -> str:
        return printable(self.message)  # it may quote someone else's file


class InternalError(click.ClickException):
    """A bug in mcpwatch. It must never pass for bad input, and no figure is printed after it."""

    exit_code = 70

    def __init__(self, error: Exception) -> None:
        import traceback

        from mcpwatch.redact.text import mask

        details = printable(mask("".join(traceback.format_exception(error))))
        super().__init__(f"this is a bug in mcpwatch {__version__}, not a fault in your files.\n\n{details}")


class Commands(click.Group):
    """Lists the commands in sections, and turns exceptions into messages and exit statuses."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"mcpwatch.cli.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, section in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(10), summary) for name, summary in section.items()])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        starts_with_option = bool(args) and args[0].startswith("-")
        for_default = starts_with_option and args[0] not in ("-h", "--help", "--version")
        if for_default or not (args or ctx.resilient_parsing):
            args = [DEFAULT_COMMAND, *args]
            ctx.meta["is_bare"] = True
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except UserError as error:
            raise Failure(str(error)) from error
        except UnicodeEncodeError as error:
            raise Failure(f"{error.object[:80]!a} is not valid UTF-8 text.") from error
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise Failure(cause) from error
        except (click.ClickException, click.Abort, click.exceptions.Exit):
            raise
        except Exception as error:
            raise InternalError(error) from error


def run() -> None:
    """Run the command line of this process."""
    arguments = sys.argv[1:]
    if sys.platform == "win32":
        # A file or a pipe would get the system's code page, which lacks most of what is printed.
        for stream in (sys.stdin, sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper) and not os.environ.get("PYTHONIOENCODING"):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
        arguments = with_files_expanded(arguments)
    cli(arguments, prog_name="mcpwatch")


def with_files_expanded(arguments: list[str]) -> list[str]:
    """Expand ~ and wildcards, as Windows shells do not, but leave a server's command as it was typed."""
    import glob

    own = 0 if arguments[:1] in (["tee"], ["probe"]) else len(arguments)
    if "--" in arguments:
        own = arguments.index("--")
    words = map(os.path.expanduser, arguments[:own])
    return [each for word in words for each in sorted(glob.glob(word, recursive=True)) or [word]] + arguments[
        own:
    ]


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def cli() -> None:
    """See what your MCP tools cost, whether they work first time, and whether a change helped.

    With no command it opens the live monitor if an agent is running, and History otherwise.
    """

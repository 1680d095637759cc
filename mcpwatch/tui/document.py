"""Something that can be read in a pane, read in full, and copied."""

from collections.abc import Callable
from dataclasses import dataclass

from mcpwatch.errors import BadRecord
from mcpwatch.sessions.payloads import NotRetained
from mcpwatch.text import counted, printable
from mcpwatch.tui.base import BaseApp, in_thread
from mcpwatch.tui.clipboard import copy_to_system_clipboard
from mcpwatch.tui.detail import WHOLE
from mcpwatch.tui.widgets.page import Block, Prose


@dataclass
class Document:
    """The details of a row, or any other text to read: its title, and how to produce it."""

    title: str = ""
    describe: Callable[[int], list[Block]] = (
        lambda _limit: []
    )  # given how many characters of a payload to show
    version: object = None  # changes when the description does
    raw: Callable[[], str] | None = None  # for the clipboard, where the description will not do

    def blocks(self, limit: int) -> list[Block]:
        try:
            return self.describe(limit)
        except NotRetained as error:
            return [Prose(str(error), "warning")]
        except (BadRecord, RecursionError):
            return [Prose("This cannot be formatted.", "warning")]

    def copy(self, app: BaseApp) -> None:
        try:
            text = printable(
                app.masked(self.raw() if self.raw else "\n".join(map(_text_of, self.blocks(WHOLE))))
            )
        except (NotRetained, BadRecord, RecursionError) as error:
            app.notify_error(error)
        else:
            app.run_worker(_copy(app, text))


async def _copy(app: BaseApp, text: str) -> None:
    amount = counted(len(text), "character")
    app.copy_to_clipboard(text)  # OSC 52, to which a terminal gives no answer
    if await in_thread(lambda: copy_to_system_clipboard(text)):
        app.notify_info(f"Copied {amount}.")
    else:
        app.notify_info(f"Asked the terminal to copy {amount}. Some terminals ignore this.")


def _text_of(block: Block) -> str:
    return "".join(text for text, _ in block) if isinstance(block, list) else block.text

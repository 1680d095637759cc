"""A transcript, and the source of events that reads one. Neither says how a client stores it."""

from pathlib import Path
from typing import NamedTuple, Protocol

from mcpwatch.clients.events import Event


class TranscriptKey(NamedTuple):
    """Where a transcript is."""

    path: Path
    part: str = ""  # which one, in a database that holds many


class Transcript(NamedTuple):
    """The log of a conversation's main thread or of one subagent, as its first records describe it."""

    key: TranscriptKey
    client: str  # its name in the registry
    conversation: str  # a subagent gives its parent's
    cwd: str | None
    model: str | None
    started: float | None  # None when its records have no times
    is_subagent: bool = False


class EventSource(Protocol):
    """A cursor over a transcript that may still be growing. It can be pickled, and then reads on."""

    @property
    def progress(self) -> tuple[int, int]:
        """Bytes read, and bytes in all, roughly."""

    @property
    def is_torn(self) -> bool:
        """Whether it ends in half a record, for now."""

    def has_more(self) -> bool: ...

    def read(self) -> list[tuple[int, Event]]:
        """The next few milliseconds' worth of events, each with the position of its record, from 0 up."""

    def close(self) -> None:
        """Release the file. A later `read` opens it again."""

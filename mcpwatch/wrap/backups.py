"""Private copies of configs, and a journal for each one that is wrapped.

`unwrap` works without them. With them, it restores the file byte for byte.
"""

import hashlib
import json
import os
import time
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path

from mcpwatch.files import write_atomically
from mcpwatch.folders import make_private_folder
from mcpwatch.wrap.entries import Entry

SUBFOLDER = "backups"
JOURNAL = "wrapped.json"
PRIVATE = 0o600


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def backup_folder(folder: Path, config: Path) -> Path:
    real = config.resolve()
    return folder / SUBFOLDER / f"{real.name.lstrip('.')}-{digest(os.fsencode(real))[:12]}"


def save_backup(folder: Path, config: Path, content: bytes) -> Path:
    place = backup_folder(folder, config)
    make_private_folder(place)
    backup = place / f"{time.strftime('%Y%m%d-%H%M%S')}-{digest(content)[:8]}{config.suffix}"
    write_atomically(backup, content, PRIVATE)
    return backup


@dataclass
class Journal:
    """What `unwrap` needs to restore one config exactly."""

    config: str
    client: str
    # The config as it was before mcpwatch's latest unbroken run of edits, and the digest of the last of them.
    backup: str = ""
    written: str = ""
    # By the entry's pointer as JSON: see `entries.shape_of`.
    shapes: dict[str, Entry] = field(default_factory=dict)

    def original(self, current: bytes) -> bytes | None:
        """The backup, provided that nobody else has changed the config since."""
        if self.written == digest(current) and os.path.isfile(self.backup):
            return Path(self.backup).read_bytes()
        return None

    def save(self, folder: Path) -> None:
        place = backup_folder(folder, Path(self.config))
        make_private_folder(place)
        write_atomically(place / JOURNAL, json.dumps(asdict(self), indent=2).encode(), PRIVATE)


def find_journal(config: Path, folders: Iterable[Path]) -> Journal | None:
    journals = (_read(backup_folder(folder, config) / JOURNAL) for folder in folders)
    return next(filter(None, journals), None)


def forget_journal(config: Path, folder: Path) -> None:
    (backup_folder(folder, config) / JOURNAL).unlink(missing_ok=True)


def all_journals(folder: Path) -> list[Journal]:
    return list(filter(None, map(_read, sorted(folder.glob(f"{SUBFOLDER}/*/{JOURNAL}")))))


def _read(path: Path) -> Journal | None:
    try:
        return Journal(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None

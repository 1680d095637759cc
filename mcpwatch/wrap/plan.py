"""A change to one config: worked out, checked, and then written."""

import codecs
import copy
import json
import os
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mcpwatch.errors import UserError
from mcpwatch.wrap import backups, entries
from mcpwatch.wrap.backups import Journal
from mcpwatch.wrap.clients import CLIENTS, Client
from mcpwatch.wrap.config_file import Config, parse_content, read_config
from mcpwatch.wrap.entries import Entry
from mcpwatch.wrap.locations import find_configs
from mcpwatch.wrap.servers import Server
from mcpwatch.wrap.splice import rewrite
from mcpwatch.wrap.syntax import Pointer
from mcpwatch.wrap.writing import locked, replace_if_unchanged

ATTEMPTS = 5


def known_configs(folder: Path) -> dict[Path, Client]:
    """The configs found from here, and those wrapped earlier by name or from another project."""
    found = find_configs()
    seen = {path.resolve() for path in found}
    for journal in backups.all_journals(folder):
        path = Path(journal.config)
        if os.path.isfile(path) and path.resolve() not in seen and journal.client in CLIENTS:
            found[path] = CLIENTS[journal.client]
    return found


@dataclass
class Plan:
    """The entries to change in one config, and those to leave."""

    config: Config
    folder: Path
    changes: list[tuple[Server, Entry]] = field(default_factory=list)
    # Each with its reason.
    left_alone: list[tuple[Server, str]] = field(default_factory=list)
    already_wrapped: list[Server] = field(default_factory=list)
    # Set by `apply` when someone else wrote the file after the plan was made.
    file_had_changed: bool = False

    @cached_property
    def _folders(self) -> list[Path]:
        """A wrapped entry names the data folder that holds its backup."""
        tees = (server.tee for server in self.config.servers if server.tee and server.is_wrapped)
        return list(dict.fromkeys([*(Path(tee.option("--dir") or "") for tee in tees), self.folder]))

    def _read_journal(self) -> Journal:
        found = backups.find_journal(self.config.path, self._folders)
        return found or Journal(str(self.config.path), self.config.client.name)

    def shape_before_wrap(self, server: Server) -> Entry:
        return self._read_journal().shapes.get(json.dumps(server.pointer), {})

    def apply(self) -> Path:
        """Write the change and return the backup. What others wrote elsewhere meanwhile is kept."""
        path = self.config.path
        with locked(path):
            for _attempt in range(ATTEMPTS):
                if backup := self._try_to_apply():
                    return backup
        raise UserError(f"{path} keeps changing. Close {self.config.client.title} and run the command again.")

    def _try_to_apply(self) -> Path | None:
        path = self.config.path
        current, journal = read_config(path, self.config.client), self._read_journal()
        present = {server.pointer: server.raw for server in current.servers}
        for server, entry in self.changes:
            if present.get(server.pointer) not in (server.raw, entry):
                raise UserError(f"{server.name} in {path} has just been changed. Run the command again.")
        original = journal.original(current.content)
        edited = self._edited(current, original)
        backup = backups.save_backup(self.folder, path, current.content)
        if not replace_if_unchanged(path, current.content, edited):
            return None
        self._record(edited, journal.backup if original else str(backup), journal)
        self.file_had_changed = current.content != self.config.content
        return backup

    def _edited(self, config: Config, original: bytes | None) -> bytes:
        expected = copy.deepcopy(config.data)
        for server, entry in self.changes:
            table = expected
            for key in server.pointer[:-1]:
                table = table[key]
            table[server.name] = entry
        if original and parse_content(config.path, original) == expected:
            return original

        mark = codecs.BOM_UTF8 if config.content.startswith(codecs.BOM_UTF8) else b""
        present = {server.pointer: server.raw for server in config.servers}
        edits: dict[Pointer, tuple[Entry, Entry]] = {
            server.pointer: (present[server.pointer], entry) for server, entry in self.changes
        }
        with suppress(ValueError, LookupError):
            text = rewrite(config.content.decode("utf-8-sig"), config.syntax, edits)
            edited = text.encode("utf-8", "backslashreplace")
            if config.syntax.parse(edited.decode()) == expected:
                return mark + edited
        raise UserError(f"mcpwatch cannot make this change to {config.path} safely, so it is left as it is.")

    def _record(self, written: bytes, backup: str, journal: Journal) -> None:
        path = self.config.path
        journal.backup, journal.written = backup, backups.digest(written)
        for server, _ in self.changes:
            if not server.tee:
                journal.shapes[json.dumps(server.pointer)] = entries.shape_of(server.raw, server.client)
        for folder in self._folders:
            backups.forget_journal(path, folder)
        servers = Config(path, self.config.client, written, parse_content(path, written)).servers
        if any(server.is_wrapped for server in servers):
            journal.save(self.folder)

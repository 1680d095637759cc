"""Turn what the user names (a file, a folder, an id, or nothing) into sessions."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mcpwatch.config import TOKENIZERS, Config, load_config
from mcpwatch.errors import UserError
from mcpwatch.folders import data_folder
from mcpwatch.metrics.measure import Measurer
from mcpwatch.model import Session
from mcpwatch.recording.format import SUFFIX
from mcpwatch.sessions.cache import CacheEntry
from mcpwatch.sessions.discovery import Catalog, Named, Process, SessionFiles, group_recordings, is_saved
from mcpwatch.sessions.feed import Feed
from mcpwatch.sessions.files import RecordingFile, TranscriptFile
from mcpwatch.sessions.kin import bundle_kin
from mcpwatch.sessions.labels import apply_labels
from mcpwatch.tokens import claude
from mcpwatch.tokens.counter import Counter, tokenizer_named

SHORTEST_ID = 4
SKIPPED_FOLDERS = {".git", "node_modules", ".venv"}


@dataclass(eq=False)
class SessionRef:
    """Something that can be opened: an agent process's recordings, or a conversation's transcripts."""

    active: float
    process: Process | None = None
    transcripts: Sequence[Path] = ()
    named: Named = field(default_factory=Named)
    session_id: str | None = None  # set when only one of its sessions was asked for

    @property
    def key(self) -> str:
        return self.process.id if self.process else str(self.transcripts[0])

    def selects(self, session: Session) -> bool:
        if self.session_id:
            return session.id == self.session_id
        own = [file.path for file in self.process.recordings] if self.process else self.transcripts[:1]
        return not set(map(str, own)).isdisjoint(session.sources)


class SessionStore:
    def __init__(
        self,
        folder: Path | None = None,
        tokenizer: str | None = None,
        config: Config | None = None,
        claude_menus: bool = False,
    ) -> None:
        """`claude_menus` also counts every menu with ctok, where that is installed."""
        self.folder = Path(data_folder(str(folder) if folder else None))
        self.config = config or load_config()
        self.tokenizer = tokenizer or self.config.tokenizer
        if self.tokenizer not in TOKENIZERS:
            raise UserError(
                f"There is no tokenizer called {self.tokenizer}; choose from {', '.join(TOKENIZERS)}."
            )
        self.catalog = Catalog(self.folder)
        self.cache_folder = self.folder / "cache"
        self._claude_menus = claude_menus and claude.is_available()

    def with_tokenizer(self, tokenizer: str | None = None) -> "SessionStore":
        """Another library on the same folder, with a catalog of its own."""
        return SessionStore(self.folder, tokenizer or self.tokenizer, self.config, self._claude_menus)

    def sessions(self, names: Sequence[str | Path] = ()) -> list[Session]:
        """The sessions in these recordings, transcripts, folders or ids; with none, the latest."""
        if not names:
            if latest := next(self.recent(), None):
                return [latest]
            raise UserError(
                " ".join(self.catalog.problems.values())
                or f"There are no sessions in {self.folder}, and no agent transcripts. "
                "Run `mcpwatch wrap` to record your client's servers, or `mcpwatch demo` to look around."
            )
        return list(self.sessions_in(self.find(names)))

    def session(self, name: str | Path | None = None) -> Session:
        """The one session that a name stands for."""
        sessions = self.sessions([name] if name else [])
        if len(sessions) > 1:
            ids = ", ".join(session.id for session in sessions[:4]) + (", …" if len(sessions) > 4 else "")
            raise UserError(f"{name} holds {len(sessions)} sessions ({ids}). Name one of them.")
        return sessions[0]

    def recent(self, since: float = 0.0) -> Iterator[Session]:
        """Every stored session that was active since then, newest first, each loaded when it is reached."""
        entries = [entry for entry in self.entries() if entry.active >= since]
        return self.sessions_in(entries, newest_first=True)

    def entries(self) -> list[SessionRef]:
        """Newest first. A transcript that belongs to a recorded process has an entry too."""
        entries = [SessionRef(process.active, process) for process in self.catalog.processes]
        entries += [
            SessionRef(written, transcripts=[path])
            for path, written in self.catalog.saved_transcripts.items()
        ]
        return sorted(entries, key=lambda entry: -entry.active)

    def find(self, names: Sequence[str | Path]) -> list[SessionRef]:
        files: dict[Path, RecordingFile | TranscriptFile] = {}
        entries = []
        for name in names:
            path = Path(os.path.abspath(os.path.expanduser(name)))
            if os.path.exists(path):
                files |= {file.path: file for file in self._files_in(path, name)}
            else:
                entries.append(self._by_id(str(name)))
        transcripts = [file for file in files.values() if isinstance(file, TranscriptFile)]
        # A recording's name is unique, so a second file with that name and start is a copy of it.
        recordings = [file for file in files.values() if isinstance(file, RecordingFile)]
        processes = group_recordings(
            {(file.path.name, file.header.started): file for file in recordings}.values()
        )
        named = self.catalog.named(transcripts, processes)
        entries += [SessionRef(process.active, process, named=named) for process in processes]
        entries += [
            SessionRef(0.0, transcripts=[file.path for file in group], named=named)
            for group in _conversations(transcripts)
        ]
        return entries

    def bundles(self, entry: SessionRef) -> Iterator[SessionFiles]:
        """The ways to read an entry, best first: a transcript with the recordings that may be its own, then alone."""
        catalog, named = self.catalog, entry.named
        if entry.process:
            yield bundle_kin(catalog, entry.process, named, [])
            return
        files = [file for path in entry.transcripts if (file := catalog.transcript(path))]
        if files:
            for process in catalog.owners(files[0], named.processes or None):
                yield bundle_kin(catalog, process, named, files)
            yield catalog.bundle_transcripts(files)

    def load(self, entry: SessionRef) -> list[Session]:
        for bundle in self.bundles(entry):
            if sessions := [session for session in self._fold(bundle) if entry.selects(session)]:
                for session in sessions:
                    apply_labels(session, self.folder)
                return sessions
        return []

    def counter(self, model: str | None = None) -> Counter:
        """A counter with this library's tokenizer, for text that is not in a session."""
        return Counter(tokenizer_named(self.tokenizer, model, self.cache_folder))

    def feed(self, bundle: SessionFiles) -> Feed:
        model = next((file.model for file in bundle.transcripts if file.model), None)
        second = None
        if self._claude_menus and self.tokenizer != "claude":
            second = Counter(tokenizer_named("claude", model, self.cache_folder))
        return Feed(bundle, Measurer(self.counter(model), self.config, second))

    def cache_entry(self, bundle: SessionFiles) -> CacheEntry:
        rules = [
            (name, rule.failure and rule.failure.pattern, rule.repeats_are_normal)
            for name, rule in self.config.tools.items()
        ]
        return CacheEntry(self.cache_folder, bundle, (self.tokenizer, self._claude_menus), rules)

    def _fold(self, bundle: SessionFiles) -> list[Session]:
        cached = self.cache_entry(bundle)
        sessions = cached.load()
        if sessions is None:
            feed = self.feed(bundle)
            feed.finish()
            feed.close()
            sessions = feed.sessions
            cached.store(sessions)
        return sessions

    def sessions_in(self, entries: list[SessionRef], newest_first: bool = False) -> Iterator[Session]:
        """Each session once, however many of the entries lead to it."""
        seen_sessions: set[tuple[str, str]] = set()
        seen_files: set[str] = set()
        for entry in entries:
            if entry.transcripts and entry.key in seen_files:
                continue
            sessions = self.load(entry)
            if entry.session_id and not sessions:
                raise UserError(f"There is no session {entry.session_id}. `mcpwatch sessions` lists them.")
            for session in sorted(sessions, key=lambda session: -session.ended) if newest_first else sessions:
                if (key := (session.id, session.sources[0])) not in seen_sessions:
                    seen_sessions.add(key)
                    seen_files.update(session.sources)
                    yield session

    def _files_in(self, path: Path, name: str | Path) -> list[RecordingFile | TranscriptFile]:
        paths = [path]
        if path.is_dir():
            paths = []
            for folder, subfolders, names in os.walk(path):
                subfolders[:] = sorted(set(subfolders) - SKIPPED_FOLDERS)
                paths += [
                    Path(folder, each) for each in sorted(names) if each.lower().endswith((SUFFIX, ".jsonl"))
                ]
        files = [file for each in paths if (file := self.catalog.identify(each))]
        if files:
            return files
        if problems := [self.catalog.problems.pop(each) for each in paths if each in self.catalog.problems]:
            raise UserError(problems[0])
        if path.is_dir():
            raise UserError(f"{name} holds no recording and no agent transcript.")
        raise UserError(
            f"{name} is neither an mcpwatch recording nor a Claude Code, Codex or Gemini CLI transcript."
        )

    def _by_id(self, name: str) -> SessionRef:
        stem = re.sub(r"\.\d+$", "", name)
        matches: list[SessionRef] = []
        if len(stem) >= SHORTEST_ID:
            matches = [
                SessionRef(process.active, process, session_id=process.id + name.removeprefix(stem))
                for process in self.catalog.processes
                if any(stem in recording.path.stem for recording in process.recordings)
            ] or [
                SessionRef(written, transcripts=[path])
                for path, written in self.catalog.saved_transcripts.items()
                if name in path.stem or path.stem.endswith(name[:8])
            ]
        if len(matches) > 1:
            raise UserError(f"{name} matches {len(matches)} sessions. Give more of the id.")
        if not matches:
            raise UserError(
                f"{name} is not a file, a folder or a session id. `mcpwatch sessions` lists the ids."
            )
        entry = matches[0]
        if entry.process and name == stem and next(self.bundles(entry)).id != entry.process.id:
            entry.session_id = None  # it carried on a session that is named after an earlier process
        return entry


def _conversations(files: list[TranscriptFile]) -> list[list[TranscriptFile]]:
    """A saved transcript and the stream-json of the same run are one conversation; subagents go with theirs."""
    subagents = {path for file in files for path in file.client.companions(file.path)}
    mains = [file for file in files if file.path not in subagents]
    groups = {file.path: [file] for file in mains}
    saved = {file.conversation: file.path for file in mains if is_saved(file)}
    for file in mains:
        if not is_saved(file) and file.conversation in saved:
            groups[saved[file.conversation]] += groups.pop(file.path)
    return list(groups.values())

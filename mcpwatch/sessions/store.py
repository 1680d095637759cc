"""Turn what the user names (a file, a folder, an id, or nothing) into sessions."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

from mcpwatch.clients.registry import TRANSCRIPT_SUFFIXES, client_of
from mcpwatch.clients.transcript import TranscriptKey
from mcpwatch.config import TOKENIZERS, Config, load_config
from mcpwatch.errors import UserError
from mcpwatch.files import modified
from mcpwatch.folders import data_folder
from mcpwatch.metrics.measure import Measurer
from mcpwatch.metrics.prices import PriceList
from mcpwatch.model import Count, Session, State
from mcpwatch.recording.format import SUFFIX
from mcpwatch.sessions.cache import CacheEntry
from mcpwatch.sessions.discovery import Catalog, NamedFiles, SessionRef, process_refs
from mcpwatch.sessions.facts import ConversationScan, RecordingScan
from mcpwatch.sessions.known_menus import KnownMenus
from mcpwatch.sessions.loader import SessionLoader
from mcpwatch.sessions.matching import SIBLING_SECONDS, SessionFiles
from mcpwatch.sessions.stamps import tool_rules
from mcpwatch.text import date_and_time
from mcpwatch.tokens import claude
from mcpwatch.tokens.counter import Counter, tokenizer_named

SHORTEST_ID = 4
MAX_SHARED_COUNTS = 20_000
SKIPPED_FOLDERS = {".git", "node_modules", ".venv"}


class SessionStore:
    """The sessions in a data folder and in the clients' own folders, counted with one tokenizer."""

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
        self.known_menus = KnownMenus(self.catalog, lambda: Measurer(self.counter(), self.config))
        self.prices = PriceList(self.config, self.cache_folder)
        self._claude_menus = claude_menus and claude.is_available()

    def with_tokenizer(self, tokenizer: str | None = None) -> "SessionStore":
        """Another store on the same folder, which another thread can use."""
        return SessionStore(self.folder, tokenizer or self.tokenizer, self.config, self._claude_menus)

    def sessions(self, names: Sequence[str | Path] = ()) -> list[Session]:
        """The sessions in these recordings, transcripts, folders or ids; with none, the latest."""
        return list(self.sessions_in(self.find(names))) if names else [self._latest()]

    def session(self, name: str | Path | None = None) -> Session:
        """The one session that a name stands for."""
        sessions = self.sessions([name] if name else [])
        if len(sessions) > 1:
            ids = ", ".join(session.id for session in sessions[:4]) + (", …" if len(sessions) > 4 else "")
            raise UserError(f"{name} holds {len(sessions)} sessions ({ids}). Name one of them.")
        return sessions[0]

    def recent(self, since: float = 0.0) -> Iterator[Session]:
        """Every stored session that was active since then, newest first, each loaded when it is reached."""
        return self.sessions_in([ref for ref in self.refs() if ref.active >= since], newest_first=True)

    def refs(self) -> list[SessionRef]:
        """Newest first. Several may lead to one session, as a transcript and its recordings do."""
        refs = process_refs(self.catalog.stored)
        refs += [SessionRef(written, [], key) for key, written in self.catalog.saved.items()]
        return sorted(refs, key=lambda ref: -ref.active)

    def find(self, names: Sequence[str | Path]) -> list[SessionRef]:
        scans: dict[RecordingScan | ConversationScan, None] = {}
        refs = []
        for name in names:
            path = Path(os.path.abspath(os.path.expanduser(name)))
            if os.path.exists(path):
                scans |= dict.fromkeys(self._files_in(path, name))
            else:
                refs.append(self._by_id(str(name)))
        named = NamedFiles(
            [scan.facts.file.path for scan in scans if isinstance(scan, RecordingScan)], _mains(scans)
        )
        refs += process_refs(self.catalog.file_set(named), named)
        return refs + [SessionRef(modified(key.path), [], key, named) for key in named.transcripts]

    def loader(self, ref: SessionRef, stand_in: Session | None = None) -> SessionLoader:
        return SessionLoader(
            self,
            partial(self.catalog.files_of, ref),
            partial(is_wanted, ref),
            [stand_in] if stand_in else [],
        )

    def follow(self, session: Session) -> SessionLoader:
        """A loader that starts out with this session, and keeps it current if it is live."""
        if session.state is State.LIVE and session.files_exist and not session.is_counterfactual:
            return self.loader(self.ref_of(session), session)
        return SessionLoader(self, lambda: None, sessions=[session])

    def ref_of(self, session: Session) -> SessionRef:
        recordings = [file.path for file in session.files if not file.client and os.path.exists(file.path)]
        refs = self.find([*recordings, *session.sources])
        return replace(
            next(ref for ref in refs if recordings or is_wanted(ref, session)), session_id=session.id
        )

    def sessions_in(self, refs: list[SessionRef], newest_first: bool = False) -> Iterator[Session]:
        """Each session once, however many of the refs lead to it."""
        seen_sessions: set[tuple[str, str]] = set()
        seen_files: set[TranscriptKey] = set()
        for ref in refs:
            if ref.transcript in seen_files:
                continue
            sessions = self.loader(ref).load()
            if ref.session_id and not sessions:
                raise UserError(f"There is no session {ref.session_id}. `mcpwatch sessions` lists them.")
            for session in sorted(sessions, key=lambda session: -session.ended) if newest_first else sessions:
                if (key := (session.id, session.sources[0])) not in seen_sessions:
                    seen_sessions.add(key)
                    seen_files.update(_keys(session))
                    yield session

    def counter(self, model: str | None = None) -> Counter:
        """A counter with this store's tokenizer, for text that is not in a session."""
        return Counter(tokenizer_named(self.tokenizer, model, self.cache_folder))

    def measurer(self, files: SessionFiles) -> Measurer:
        model = next((file.model for file in files.transcripts if file.model), None)
        second = None
        if self._claude_menus and self.tokenizer != "claude":
            second = Counter(tokenizer_named("claude", model, self.cache_folder))
        return Measurer(self.counter(model), self.config, second)

    def cache_entry(self, files: SessionFiles) -> CacheEntry | None:
        variant = (self.tokenizer, self._claude_menus)
        known = self.known_menus.candidates(files.started) if files.transcripts else {}
        listings = {name: str(recordings[0].path) for name, recordings in known.items()}
        return CacheEntry.of(self.cache_folder, files, variant, (tool_rules(self.config), listings))

    def _latest(self) -> Session:
        latest = next(self.recent(), None)
        # A transcript holds every call, so it makes up for a recording that failed while it was written.
        if latest is None:
            since = 0.0
        elif latest.has_transcript:
            since = latest.ended
        else:
            since = latest.started - SIBLING_SECONDS  # its other servers started at about the same time
        for path, created in sorted(self.catalog.unrecorded().items(), reverse=True):
            if created > since:
                raise UserError(
                    f"The latest session ({date_and_time(created)}) was not recorded: {path} is empty, "
                    "most likely because the disk was full. Name a session, or delete that file."
                )
        if latest is None:
            raise UserError(
                " ".join(self.catalog.problems.values())
                or f"There are no sessions in {self.folder}, and no agent transcripts. "
                "Run `mcpwatch wrap` to record your client's servers, or `mcpwatch demo` to look around."
            )
        return latest

    def _files_in(self, path: Path, name: str | Path) -> list[RecordingScan | ConversationScan]:
        catalog, paths = self.catalog, [path]
        if path.is_dir():
            paths = []
            for folder, subfolders, names in os.walk(path):
                subfolders[:] = sorted(set(subfolders) - SKIPPED_FOLDERS)
                wanted = (each for each in names if each.lower().endswith((SUFFIX, *TRANSCRIPT_SUFFIXES)))
                paths += [Path(folder, each) for each in sorted(wanted)]
        scans: list[RecordingScan | ConversationScan] = []
        for each in paths:
            if recording := catalog.recording(each):
                scans.append(recording)
            elif each not in catalog.problems:
                scans += catalog.conversations_in(each)
        if scans:
            return scans
        if problems := [catalog.problems.pop(each) for each in paths if each in catalog.problems]:
            raise UserError(problems[0])
        if path.is_dir():
            raise UserError(f"{name} holds no recording and no agent transcript.")
        if path.suffix == SUFFIX and not path.stat().st_size:
            raise UserError(f"{name} is empty: the tee could not write to it, most likely on a full disk.")
        if path.suffix.lower() == ".toml":
            raise UserError(
                f"{name} is not a recording or a transcript. A snapshot holds figures and no calls: open one with "
                "`mcpwatch compare`, `mcpwatch replay` or `mcpwatch check`."
            )
        if path.suffix.lower() in (".csv", ".tsv"):
            raise UserError(
                f"{name} is not a recording or a transcript. Open a runs CSV with `mcpwatch compare`, or name "
                "one of the files that it lists."
            )
        raise UserError(
            f"{name} is neither an mcpwatch recording nor the transcript of an agent that it knows."
        )

    def _by_id(self, name: str) -> SessionRef:
        stem = re.sub(r"\.\d+$", "", name)  # less the number of a process's later conversation
        refs = self.refs() if len(stem) >= SHORTEST_ID else []
        matches = [ref for ref in refs if any(stem in file.path.stem for file in ref.recordings)] or [
            ref for ref in refs if ref.transcript and _is_named(ref.transcript, name)
        ]
        if len(matches) > 1:
            raise UserError(f"{name} matches {len(matches)} sessions. Give more of the id.")
        if not matches:
            raise UserError(
                f"{name} is not a file, a folder or a session id. `mcpwatch sessions` lists the ids."
            )
        ref = matches[0]
        # A resumed conversation is named after its first process, so a later one's name selects nothing.
        files = self.catalog.files_of(ref) if ref.recordings else None
        if files and (name != stem or files.id == ref.recordings[0].path.stem):
            ref.session_id = files.id + name.removeprefix(stem)
        return ref


class RollupStore(SessionStore):
    """Loads sessions for their bills and MCP calls alone. They are only partly measured, so never cached."""

    @cached_property
    def _counts(self) -> dict[object, dict[bytes, Count]]:
        """By tokenizer. The same definitions come up in session after session."""
        return defaultdict(dict)

    def measurer(self, files: SessionFiles) -> Measurer:
        measurer = super().measurer(files)
        counts = self._counts[measurer.counter.tokenizer]
        # A session that failed may have left some that will never be counted.
        if len(counts) > MAX_SHARED_COUNTS or (counts and next(reversed(counts.values())).tokens is None):
            counts.clear()
        measurer.is_for_bill, measurer.counter.shared = True, counts
        return measurer

    def cache_entry(self, files: SessionFiles) -> None:
        return None


def _is_named(key: TranscriptKey, name: str) -> bool:
    """A client puts a conversation's id, or the start of it, in the name of its file or of its folder."""
    stem = key.path.name.partition(".")[0]
    return name in (key.part or stem) or stem.endswith(name[:8]) or key.path.parent.name.startswith(name)


def _mains(scans: dict[RecordingScan | ConversationScan, None]) -> list[TranscriptKey]:
    """A subagent's transcript counts as a main one only if it was named without its parent's."""
    found = [scan.facts.main for scan in scans if isinstance(scan, ConversationScan)]
    subagents = {
        sub.key for each in found if len(found) > 1 for sub in client_of(each.client).subagents(each)
    }
    return [each.key for each in found if each.key not in subagents]


def _keys(session: Session) -> list[TranscriptKey]:
    return [TranscriptKey(Path(file.path), file.part) for file in session.own_files]


def is_wanted(ref: SessionRef, session: Session) -> bool:
    if ref.session_id:
        return session.id == ref.session_id
    own = {ref.key, *(TranscriptKey(file.path) for file in ref.recordings)}
    return not own.isdisjoint(_keys(session))

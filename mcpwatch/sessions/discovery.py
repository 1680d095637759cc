"""Find recordings and transcripts, and hand the matcher those that were written at about the same time."""

import os
import time
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mcpwatch.clients import registry
from mcpwatch.clients.own_agent.profile import stored_transcripts
from mcpwatch.clients.transcript import TranscriptKey
from mcpwatch.errors import UserError
from mcpwatch.files import modified
from mcpwatch.recording.format import SUBFOLDER, SUFFIX
from mcpwatch.recording.reader import Recording, read_header
from mcpwatch.sessions.facts import ConversationScan, RecordingScan, read_calls
from mcpwatch.sessions.intervals import IntervalIndex
from mcpwatch.sessions.matching import SIBLING_SECONDS, SessionFiles, match, oldest_first, process_key

HEADER_SECONDS = 0.2  # a tee writes its header within this time of creating the file


class FileSet:
    """Recordings and main transcripts, indexed by agent process and by time."""

    def __init__(
        self, recordings: Iterable[RecordingScan] = (), conversations: Iterable[ConversationScan] = ()
    ):
        # A recording's name is unique, so a second file with that name and start is a copy of it.
        self.recordings = {oldest_first(scan.facts.file): scan for scan in recordings}
        self.conversations = list(conversations)
        self.processes: dict[Hashable, list[RecordingScan]] = {}
        self._starts = IntervalIndex[RecordingScan]()
        for _, scan in sorted(self.recordings.items()):
            self.processes.setdefault(process_key(scan.facts.file), []).append(scan)
            self._starts.add(scan.facts.started, scan.facts.started, scan)

    @cached_property
    def _recording_spans(self) -> IntervalIndex[RecordingScan]:
        spans = IntervalIndex[RecordingScan]()
        for scan in self.recordings.values():
            spans.add(scan.facts.started, scan.end() + SIBLING_SECONDS, scan)
        return spans

    @cached_property
    def conversation_spans(self) -> IntervalIndex[ConversationScan]:
        spans = IntervalIndex[ConversationScan]()
        for scan in self.conversations:
            spans.add(scan.facts.started, scan.end(), scan)
        return spans

    def recordings_during(self, conversation: ConversationScan) -> list[RecordingScan]:
        if not self.recordings:
            return []
        return self._recording_spans.overlapping(conversation.facts.started, conversation.end())

    def possible_siblings(self, recording: RecordingScan) -> list[RecordingScan]:
        started = recording.facts.started
        nearby = self._starts.overlapping(started - SIBLING_SECONDS, started + SIBLING_SECONDS)
        return self.process_of(recording) + (nearby if recording.facts.file.header.parent_pid else [])

    def process_of(self, recording: RecordingScan) -> list[RecordingScan]:
        return self.processes.get(process_key(recording.facts.file), [])


@dataclass(eq=False, frozen=True)
class NamedFiles:
    """The files that the user named together, which may therefore belong together wherever they lie."""

    recordings: Sequence[Path] = ()
    transcripts: Sequence[TranscriptKey] = ()


NOT_NAMED = NamedFiles()


@dataclass(eq=False)
class SessionRef:
    """Something that can be opened: an agent process's recordings, or a main transcript."""

    active: float  # when it was last written
    recordings: list[Recording] = field(default_factory=list)
    transcript: TranscriptKey | None = None
    named: NamedFiles = NOT_NAMED
    session_id: str | None = None  # set when only one of its sessions was asked for

    @property
    def key(self) -> TranscriptKey:
        return self.transcript or TranscriptKey(self.recordings[0].path)

    @property
    def is_agents_work(self) -> bool:
        """False for a rerun and for a probe."""
        labels = self.recordings[0].header.labels if self.recordings else {}
        return "counterfactual" not in labels and not labels.get("group", "").startswith("probe-")


def process_refs(files: FileSet, named: NamedFiles = NOT_NAMED) -> list[SessionRef]:
    processes = ([scan.facts.file for scan in scans] for scans in files.processes.values())
    return [SessionRef(max(modified(file.path) for file in own), own, named=named) for own in processes]


class Catalog:
    """What is in the data folder and in the clients' own folders. It looks once, until `refresh`."""

    def __init__(self, folder: Path) -> None:
        self.problems: dict[Path, str] = {}
        self._folder = folder / SUBFOLDER
        self._recordings: dict[Path, RecordingScan] = {}
        self._conversations: dict[TranscriptKey, ConversationScan] = {}
        self._headless: list[Path] = []  # stored recordings that have no header, or none yet
        self._stored: tuple[object, FileSet] | None = None
        self._saved: dict[TranscriptKey, float] | None = None
        self._unopened: list[TranscriptKey] | None = None  # least recently written first
        self._opened = IntervalIndex[ConversationScan]()
        self._named: dict[NamedFiles, FileSet] = {}

    def refresh(self, recordings: bool = True) -> None:
        self._saved = self._unopened = None
        self._named.clear()
        if recordings:
            self._stored = None

    @property
    def has_new_recordings(self) -> bool:
        return self._stored is None or self._stored[0] != self._folder_stamp()

    def _folder_stamp(self) -> object:
        return modified(self._folder), [*map(modified, self._headless)]

    @property
    def stored(self) -> FileSet:
        """The recordings in the data folder."""
        if self._stored is None:
            written = modified(self._folder)
            names = os.listdir(self._folder) if self._folder.is_dir() else []
            scans = {
                path: self.recording(path) for name in names if (path := self._folder / name).suffix == SUFFIX
            }
            self._headless = [path for path, scan in scans.items() if not scan and path not in self.problems]
            self._stored = (written, [0.0] * len(self._headless)), FileSet(filter(None, scans.values()))
            if all(time.time() - modified(path) > HEADER_SECONDS for path in self._headless):
                self._stored = (written, [*map(modified, self._headless)]), self._stored[1]
        return self._stored[1]

    def unrecorded(self) -> dict[Path, float]:
        """The recordings that a tee created but could not write to, each with its time."""
        if self.stored and any(abs(time.time() - modified(path)) < HEADER_SECONDS for path in self._headless):
            time.sleep(HEADER_SECONDS)
        return {path: modified(path) for path in self._headless if not self.recording(path)}

    @property
    def saved(self) -> dict[TranscriptKey, float]:
        """The clients' main transcripts, each with the time when it was last written."""
        if self._saved is None:
            self._saved = {key: written for client in registry.CLIENTS for key, written in client.saved()}
            self._saved.update(stored_transcripts(self._folder.parent))
        return self._saved

    def recording(self, path: Path) -> RecordingScan | None:
        if path not in self._recordings:
            try:
                if header := read_header(path):
                    self._recordings[path] = RecordingScan(Recording(path, header))
            except (UserError, OSError) as error:
                self.problems[path] = str(error)
        return self._recordings.get(path)

    def conversation(self, key: TranscriptKey) -> ConversationScan | None:
        known = self._conversations.get(key)
        if known and known.facts.main.cwd:  # else its first rows were not all written yet
            return known
        return next(iter(self.conversations_in(key.path, key.part or None)), known)

    def conversations_in(self, path: Path, part: str | None = None) -> list[ConversationScan]:
        try:
            transcripts = registry.identify(path, part)
        except (UserError, OSError) as error:
            self.problems[path] = str(error)
            return []
        for transcript in transcripts:
            known = self._conversations.get(transcript.key)
            if known is None or known.facts.main != transcript:
                self._conversations[transcript.key] = ConversationScan(transcript)
        return [self._conversations[transcript.key] for transcript in transcripts]

    def file_set(self, named: NamedFiles) -> FileSet:
        if named not in self._named:
            recordings, conversations = (
                map(self.recording, named.recordings),
                map(self.conversation, named.transcripts),
            )
            self._named[named] = FileSet(filter(None, recordings), filter(None, conversations))
        return self._named[named]

    def files_of(self, ref: SessionRef) -> SessionFiles | None:
        """The files to read for this ref. Candidates are gathered outwards from it until no new one turns up."""
        seeds = [self.conversation(ref.transcript)] if ref.transcript else []
        conversations = dict.fromkeys(filter(None, seeds))
        recordings = dict.fromkeys(filter(None, (self.recording(file.path) for file in ref.recordings)))
        if not (recordings or conversations):
            return None
        members: list[RecordingScan | ConversationScan] = [*recordings, *conversations]
        seed = ref.transcript or TranscriptKey(next(iter(recordings)).facts.file.path)
        named, files, size = self.file_set(ref.named), None, 0
        while True:
            self._gather(members, named, recordings, conversations)
            if files and len(recordings) + len(conversations) == size:
                return _only_named(files, named)
            size = len(recordings) + len(conversations)
            for conversation in conversations:
                conversation.read_head()
            for recording in recordings if size > 1 else ():
                recording.read_head()
            if recordings and conversations:
                read_calls([*recordings], [*conversations])
            recorded, told = [scan.facts for scan in recordings], [scan.facts for scan in conversations]
            files = next(each for each in match(recorded, told) if seed in keys_of(each))
            members = [self._recordings[file.path] for file in files.recordings]
            members += [scan for scan in conversations if scan.facts.main in files.transcripts]

    def _gather(
        self,
        members: list[RecordingScan | ConversationScan],
        named: FileSet,
        recordings: dict[RecordingScan, None],
        conversations: dict[ConversationScan, None],
    ) -> None:
        """Add what may belong with the members, and the rivals that it may belong with instead."""
        found: list[RecordingScan] = []
        for member in members:
            if isinstance(member, RecordingScan):
                found += named.possible_siblings(member) + self.stored.possible_siblings(member)
                span = member.facts.started, member.end() + SIBLING_SECONDS
                conversations |= dict.fromkeys(named.conversation_spans.overlapping(*span))
                conversations |= dict.fromkeys(self._saved_during(*span))
            elif named.conversations:
                name = member.facts.main.conversation
                same = (scan for scan in named.conversations if scan.facts.main.conversation == name)
                conversations |= dict.fromkeys(same)
        for files in (named, self.stored):
            during = {scan for each in conversations for scan in files.recordings_during(each)}
            found += [sibling for scan in during for sibling in files.process_of(scan)]
        recordings |= dict.fromkeys(
            named.recordings.get(oldest_first(scan.facts.file), scan) for scan in found
        )

    def _saved_during(self, start: float, end: float) -> list[ConversationScan]:
        """Only the transcripts that were written since the start are opened."""
        if self._unopened is None:
            self._unopened, self._opened = sorted(self.saved, key=self.saved.__getitem__), IntervalIndex()
        while self._unopened and self.saved[self._unopened[-1]] >= start:
            if scan := self.conversation(self._unopened.pop()):
                self._opened.add(scan.facts.started, scan.end(), scan)
        return self._opened.overlapping(start, end)


def keys_of(files: SessionFiles) -> list[TranscriptKey]:
    return [TranscriptKey(file.path) for file in files.recordings] + [each.key for each in files.transcripts]


def _only_named(files: SessionFiles, named: FileSet) -> SessionFiles:
    """Once the user names any recording, the stored ones serve only as rivals."""
    if not named.recordings:
        return files
    kept = [
        [file for file in process if oldest_first(file) in named.recordings] for process in files.processes
    ]
    paths = {file.path for process in kept for file in process}
    own = {scan.facts.main.conversation for scan in named.conversations if not paths}
    served = {name: used & paths for name, used in files.served_by.items() if used & paths or name in own}
    transcripts = [each for each in files.transcripts if each.conversation in served]
    return SessionFiles([*filter(None, kept)], transcripts, served)

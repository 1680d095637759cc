"""Find recordings and transcripts, and work out which belong together."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from mcpwatch.clients.registry import CLIENTS
from mcpwatch.errors import UserError
from mcpwatch.recording.format import SUBFOLDER, SUFFIX
from mcpwatch.recording.liveness import is_live
from mcpwatch.sessions.files import RecordingFile, TranscriptFile, identify, modified
from mcpwatch.sessions.last_written import last_written
from mcpwatch.sessions.timeline import Timeline


class Process:
    """The recordings of one agent process, oldest first."""

    def __init__(self, recordings: list[RecordingFile]) -> None:
        self.recordings = recordings
        self.id = recordings[0].path.stem
        self.owner = recordings[0].owner
        self.started = recordings[0].header.started
        self.active = max(modified(recording.path) for recording in recordings)

    @cached_property
    def written(self) -> float:
        return max(last_written(recording.path) for recording in self.recordings)

    def works_in(self, cwd: str | None) -> bool:
        """A client starts its servers in its own folder, unless a config names another; a proxy has none."""
        return any(
            recording.header.cwd == cwd or recording.header.transport == "http"
            for recording in self.recordings
        )


@dataclass
class SessionFiles:
    """Files to be folded together. The fold decides which of the transcripts really belong."""

    id: str
    recordings: list[RecordingFile]
    transcripts: list[TranscriptFile]
    presumed: frozenset[Path] = frozenset()  # the transcripts that no other process could own

    @property
    def files(self) -> list[RecordingFile | TranscriptFile]:
        return [*self.recordings, *self.transcripts]


@dataclass(frozen=True)
class Named:
    """The files that were named together, so they may belong to each other."""

    transcripts: Timeline[TranscriptFile] = field(default_factory=Timeline)
    processes: Timeline[Process] = field(default_factory=Timeline)


def _period(transcript: TranscriptFile) -> tuple[float, float]:
    return transcript.started or 0.0, last_written(transcript.path)


def group_recordings(recordings: Iterable[RecordingFile]) -> list[Process]:
    owned: dict[object, list[RecordingFile]] = {}
    for recording in sorted(recordings, key=lambda recording: recording.header.started):
        owned.setdefault(recording.owner, []).append(recording)
    return [*map(Process, owned.values())]


class Catalog:
    """What is in the data folder and in the clients' own folders. It looks once, until told to look again."""

    def __init__(self, folder: Path) -> None:
        self.problems: dict[Path, str] = {}
        self._folder = folder / SUBFOLDER
        self._known: dict[Path, RecordingFile | TranscriptFile | None] = {}
        self._unsure: dict[Path, float] = {}  # files too young to judge, and when they were last looked at
        self._processes: list[Process] | None = None
        self._saved: dict[Path, float] | None = None
        self._unopened: list[tuple[Path, float]] | None = None  # oldest first
        self._opened: Timeline[TranscriptFile] = Timeline()
        self._running: Timeline[Process] | None = None
        self._ended_files: set[Path] = set()

    def forget_recordings(self) -> None:
        self._processes = self._running = None

    def forget_transcripts(self) -> None:
        self._saved = self._unopened = None

    @property
    def folder_stamp(self) -> tuple[float, list[float]]:
        """Changes when a recording may have appeared. A tee creates its file an instant before the header."""
        return modified(self._folder), [modified(path) for path in self._unsure if path.suffix == SUFFIX]

    @property
    def processes(self) -> list[Process]:
        if self._processes is None:
            names = os.listdir(self._folder) if self._folder.is_dir() else []
            files = (self.identify(self._folder / name) for name in names if name.endswith(SUFFIX))
            self._processes = group_recordings(file for file in files if isinstance(file, RecordingFile))
        return self._processes

    @property
    def saved_transcripts(self) -> dict[Path, float]:
        """The clients' transcripts, each with the time when it was last written."""
        if self._saved is None:
            self._saved = {path: modified(path) for client in CLIENTS for path in client.transcripts()}
        return self._saved

    def identify(self, path: Path) -> RecordingFile | TranscriptFile | None:
        if path in self._known and (path not in self._unsure or self._unsure[path] == modified(path)):
            return self._known[path]
        stamp = modified(path)
        try:
            file = identify(path)
        except (UserError, OSError) as error:
            file, self.problems[path] = None, str(error)
        self._known[path] = file
        self._unsure.pop(path, None)
        if file is None or (isinstance(file, TranscriptFile) and not file.cwd):
            self._unsure[path] = stamp
        return file

    def transcript(self, path: Path) -> TranscriptFile | None:
        file = self.identify(path)
        return file if isinstance(file, TranscriptFile) else None

    def named(self, transcripts: list[TranscriptFile], processes: list[Process]) -> Named:
        return Named(Timeline((*_period(file), file) for file in transcripts), self._timeline(processes))

    def _timeline(self, processes: list[Process]) -> Timeline[Process]:
        return Timeline((process.started, self._end(process), process) for process in processes)

    def owners(self, transcript: TranscriptFile, among: Timeline[Process] | None = None) -> list[Process]:
        """The processes that ran in this transcript's folder while it was being written. By default, stored ones."""
        if among is None:
            among = self._running = self._running or self._timeline(self.processes)
        started, written = _period(transcript)
        return [
            process
            for process in among.during(started, written)
            if process.works_in(transcript.cwd) and started <= self._end(process)
        ]

    def _end(self, process: Process) -> float:
        """An idle server writes nothing, so its recording's age does not tell."""
        for recording in process.recordings:
            if recording.path not in self._ended_files:
                if is_live(recording.path):
                    return math.inf
                self._ended_files.add(recording.path)
        return process.written

    def _saved_during(self, start: float, end: float) -> list[TranscriptFile]:
        """Only the transcripts written since the start are opened."""
        if self._unopened is None:
            self._unopened = sorted(self.saved_transcripts.items(), key=lambda pair: pair[1])
            self._opened = Timeline()
        while self._unopened and self._unopened[-1][1] >= start:
            path, _ = self._unopened.pop()
            if file := self.transcript(path):
                self._opened.add(*_period(file), file)
        return self._opened.during(start, end)

    def bundle_process(
        self, process: Process, named: Named, wanted: Iterable[TranscriptFile] = ()
    ) -> SessionFiles:
        """`wanted` are transcripts to consider, wherever they lie."""
        start, end = process.started, self._end(process)
        # A live process may yet take up a transcript that was last written before it started.
        given = named.transcripts.during(0.0 if end == math.inf else start, end)
        found = {file.path: file for file in (*self._saved_during(start, end), *wanted, *given)}
        alone = self._timeline([process])
        candidates = [
            file for file in found.values() if process.works_in(file.cwd) and self.owners(file, alone)
        ]
        presumed = frozenset(
            file.path
            for file in candidates
            if all(
                other.owner == process.owner
                for other in (*self.owners(file), *self.owners(file, named.processes))
            )
        )
        return SessionFiles(process.id, process.recordings, self._with_subagents(candidates), presumed)

    def bundle_transcripts(self, files: list[TranscriptFile]) -> SessionFiles:
        return SessionFiles(files[0].conversation, [], self._with_subagents(files))

    def _with_subagents(self, files: list[TranscriptFile]) -> list[TranscriptFile]:
        # A saved transcript tells more than the same run's stream-json, so it leads.
        mains = sorted(files, key=lambda file: (not is_saved(file), file.started or math.inf))
        found = {file.path: file for file in mains}
        for main in mains:
            for path in main.client.companions(main.path):
                if subagent := self.transcript(path):
                    found.setdefault(path, subagent)
        return list(found.values())


def is_saved(file: TranscriptFile) -> bool:
    """Clients put the conversation's id, or its start, in the names of the files that they save."""
    return file.conversation[:8] in file.path.stem

"""Find recordings and transcripts, and work out which belong together."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from mcpwatch.clients.registry import CLIENTS
from mcpwatch.errors import UserError
from mcpwatch.library.files import RecordingFile, TranscriptFile, identify, modified
from mcpwatch.recording.format import SUBFOLDER, SUFFIX
from mcpwatch.recording.liveness import is_live


class Process:
    """The recordings of one agent process, oldest first."""

    def __init__(self, recordings: list[RecordingFile]) -> None:
        self.recordings = recordings
        self.id = recordings[0].path.stem
        self.owner = recordings[0].owner
        self.started = recordings[0].header.started
        self.active = max(modified(recording.path) for recording in recordings)

    def works_in(self, cwd: str | None) -> bool:
        """A client starts its servers in its own folder, unless a config names another; a proxy has none."""
        return any(
            recording.header.cwd == cwd or recording.header.transport == "http"
            for recording in self.recordings
        )


@dataclass
class Bundle:
    """Files to be folded together. The fold decides which of the transcripts really belong."""

    id: str
    recordings: list[RecordingFile]
    transcripts: list[TranscriptFile]
    presumed: frozenset[Path] = frozenset()  # the transcripts that no other process could own

    @property
    def files(self) -> list[RecordingFile | TranscriptFile]:
        return [*self.recordings, *self.transcripts]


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
        self._opened: list[tuple[float, float, TranscriptFile]] = []  # when last written, and when started
        self._ended_files: set[Path] = set()
        self._ended: set[Process] = set()

    def forget_recordings(self) -> None:
        self._processes = None
        self._ended.clear()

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
        if path in self._known and self._unsure.get(path, 0.0) == (path in self._unsure and modified(path)):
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

    def owners(self, transcript: TranscriptFile, among: Iterable[Process]) -> list[Process]:
        """The processes that ran in this transcript's folder while it was being written."""
        written, started = modified(transcript.path), transcript.started or 0.0
        return [
            process
            for process in among
            if process.started <= written
            and (started <= process.active or (process not in self._ended and self._is_live(process)))
            and process.works_in(transcript.cwd)
        ]

    def _is_live(self, process: Process) -> bool:
        """An idle server writes nothing, so its recording's age does not tell."""
        for recording in process.recordings:
            if recording.path not in self._ended_files:
                if is_live(recording.path):
                    return True
                self._ended_files.add(recording.path)
        self._ended.add(process)
        return False

    def _saved_during(self, process: Process) -> list[TranscriptFile]:
        """Only the transcripts written since the process started are opened."""
        if self._unopened is None:
            self._unopened = sorted(self.saved_transcripts.items(), key=lambda pair: pair[1])
            self._opened = []
        while self._unopened and self._unopened[-1][1] >= process.started:
            path, written = self._unopened.pop()
            if file := self.transcript(path):
                self._opened.append((written, file.started or 0.0, file))
        start, end = process.started, math.inf if self._opened and self._is_live(process) else process.active
        return [file for written, started, file in self._opened if started <= end and written >= start]

    def bundle_process(self, process: Process, given: list[TranscriptFile], peers: list[Process]) -> Bundle:
        """`given` and `peers` are transcripts and processes that were named along with this one."""
        found = {file.path: file for file in (*self._saved_during(process), *given)}
        candidates = [file for file in found.values() if self.owners(file, [process])]
        presumed = frozenset(
            file.path
            for file in candidates
            if all(other.owner == process.owner for other in self.owners(file, chain(self.processes, peers)))
        )
        return Bundle(process.id, process.recordings, self._with_subagents(candidates), presumed)

    def bundle_transcripts(self, files: list[TranscriptFile]) -> Bundle:
        return Bundle(files[0].conversation, [], self._with_subagents(files))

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

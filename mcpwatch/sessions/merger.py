"""Put the calls of recordings and transcripts together, as a session per conversation."""

import math
import os
import time
from bisect import bisect_right
from functools import cache

from msgspec.structs import replace

from mcpwatch.clients.base import Client
from mcpwatch.clients.transcript import TranscriptKey
from mcpwatch.files import modified
from mcpwatch.metrics.measure import Measurer, plain_name
from mcpwatch.model import Call, Session, Source, started_at
from mcpwatch.protocol.file_parser import FileParser
from mcpwatch.protocol.recording_parser import RecordingParser
from mcpwatch.recording.liveness import QUIET_SECONDS
from mcpwatch.sessions.builder import SessionBuilder
from mcpwatch.sessions.discovery import keys_of
from mcpwatch.sessions.join import CallJoin
from mcpwatch.sessions.known_menus import KnownMenus, MenuFinder
from mcpwatch.sessions.matching import SessionFiles
from mcpwatch.sessions.servers import launches_by_server, launches_of, name_servers
from mcpwatch.sessions.transcript_parser import TranscriptParser

Parser = RecordingParser | TranscriptParser


class SessionMerger:
    """Has a parser for each file, and gives each call to the builder of its conversation.

    An update goes back to the earliest call that changed and redoes everything from there, so following
    growing files and reading them afresh give the same sessions.
    """

    def __init__(self, files: SessionFiles, measurer: Measurer, known_menus: KnownMenus) -> None:
        self.measurer = measurer
        self.known_menu = MenuFinder(known_menus, files.started)
        self.recordings: list[RecordingParser] = []
        self.transcripts: list[TranscriptParser] = []
        self._files, self._id = files, files.id
        self._sources: list[Source] = []
        self._parsers: dict[TranscriptKey, FileParser] = {}
        self._join = CallJoin()
        self._builders: dict[str | None, SessionBuilder] = {}  # by conversation, oldest first
        self._wire_starts: dict[str, float] = {}  # the first call of each conversation that the wire names
        self._layout: object = None  # when this changes, every call is assigned again
        self.take(files)

    @property
    def parsers(self) -> list[Parser]:
        return [*self.recordings, *self.transcripts]

    def can_take(self, files: SessionFiles) -> bool:
        """Files can be added but not dropped. What was read from a deleted one stays."""
        if any(recording.grew_after_closing() for recording in self.recordings):
            return False
        dropped = self._parsers.keys() - keys_of(files)
        return not dropped or not all(os.path.exists(key.path) for key in self._parsers)

    def take(self, files: SessionFiles) -> bool:
        """Add the files that are new. Returns whether anything changed."""
        changed, self._files = files != self._files, files
        for file in files.recordings:
            if (key := TranscriptKey(file.path)) not in self._parsers:
                self.recordings.append(RecordingParser(len(self._sources), self.measurer, file))
                self._add(key, self.recordings[-1], None)
        for transcript in files.transcripts:
            if transcript.key not in self._parsers:
                untimed_start = (
                    self.recordings[0].started if self.recordings else modified(transcript.key.path)
                )
                self.transcripts.append(
                    TranscriptParser(len(self._sources), self.measurer, transcript, untimed_start)
                )
                self._add(transcript.key, self.transcripts[-1], transcript.client)
        if len(order := keys_of(files)) == len(self._parsers):  # none was deleted
            place = {self._parsers[key]: index for index, key in enumerate(order)}
            self.recordings.sort(key=place.__getitem__)
            self.transcripts.sort(key=place.__getitem__)
            self._id = files.id
        return changed

    def _add(self, key: TranscriptKey, parser: FileParser, client: str | None) -> None:
        self._parsers[key] = parser
        self._sources.append(Source(str(key.path), client, part=key.part))

    def is_over(self, parser: Parser) -> bool:
        """Whether nothing more will be written to this file, at least until its conversation is resumed."""
        if isinstance(parser, RecordingParser):
            return parser.is_abandoned()
        return (
            not parser.timed
            or time.time() - parser.time > QUIET_SECONDS
            or (bool(self.recordings) and all(each.is_closed for each in self.recordings))
            or any(each.totals for each in self._transcripts_of(parser.conversation))
        )

    def update(self) -> None:
        recordings, join = self.recordings, self._join
        since = join.update(recordings, self.transcripts) if self.transcripts else math.inf
        for parser in self.parsers:
            since, parser.changed_since = min(since, parser.changed_since), math.inf
        names = name_servers(recordings, join.server_names)
        aliases = {names[source]: alias for source, alias in join.server_names.items()}
        starts = self._conversation_starts(since)
        layout = (
            names,
            starts,
            self._files,
            [len(connection.threads) for _, connection in launches_of(recordings) if connection.threads],
            self.transcripts and (aliases, [(each.is_closed, each.tools_listed) for each in recordings]),
        )
        if layout != self._layout:
            self._layout, since = layout, -math.inf
            self._builders = {
                key: self._builders.get(key) or SessionBuilder(self.measurer, key, self.known_menu)
                for key in starts
            }
        if since < math.inf:
            self._assign_calls(since, starts, names)
        for key, builder in self._builders.items():
            own = self._recordings_of(key)
            builder.update_metadata(own, names, aliases, self._transcripts_of(key), is_alone=len(starts) == 1)

    def snapshots(self, copy_calls: bool) -> list[Session]:
        """Without `copy_calls` they share their calls with the merger, which must not be updated again."""
        return [
            builder.snapshot(
                f"{self._id}.{number}" if number > 1 else self._id, list(self._sources), copy_calls
            )
            for number, builder in enumerate(self._builders.values(), 1)
        ]

    def _transcripts_of(self, conversation: str | None) -> list[TranscriptParser]:
        return [each for each in self.transcripts if each.conversation == conversation]

    def _recordings_of(self, conversation: str | None) -> list[RecordingParser]:
        if len(self._builders) == 1:
            return self.recordings
        paths = self._files.served_by.get(conversation or "")
        if (
            not paths
        ):  # only the wire knows of this conversation, so it gets the processes that its calls reached
            reached = {
                recording.path
                for recording, connection in launches_of(self.recordings)
                if conversation in connection.threads or conversation == connection.conversation
            }
            processes = ({file.path for file in process} for process in self._files.processes)
            paths = reached.union(*(process for process in processes if process & reached))
        return [each for each in self.recordings if each.path in paths or each.is_deleted] or self.recordings

    def _conversation_starts(self, since: float) -> dict[str | None, float]:
        """Of each transcript, each conversation that a recorded call names, and a proxy's other clients."""
        self._wire_starts = {key: start for key, start in self._wire_starts.items() if start < since}
        for recording in self.recordings:
            for call in recording.calls_since(since):
                if call.conversation and call.started < self._wire_starts.get(call.conversation, math.inf):
                    self._wire_starts[call.conversation] = call.started
        connections = [connection for _, connection in launches_of(self.recordings)]
        threaded = {connection.conversation for connection in connections if connection.threads}
        found = [(key, start) for key, start in self._wire_starts.items() if key not in threaded]
        found += [(transcript.conversation, transcript.started) for transcript in self.transcripts]
        found += [
            (key, each.started) for each in connections if (key := each.conversation) and each.stands_alone
        ]
        starts: dict[str | None, float] = {}
        for key, start in sorted(found, key=lambda pair: pair[1]):
            starts.setdefault(key, start)
        return starts or {None: 0.0}

    def _assign_calls(self, since: float, starts: dict[str | None, float], names: dict[int, str]) -> None:
        calls = []
        for recording in self.recordings:
            name = names[recording.source]
            self._sources[recording.source] = Source(str(recording.path), server=name)
            for call in recording.calls_since(since):
                call.server = name
                calls.append(call)
        for transcript in self.transcripts:
            recorded = self._by_client_name(transcript.client, names)
            unjoined: dict[str, list[Call]] = {}
            for call in transcript.calls_since(since):
                if not self._join.is_joined(call):
                    unjoined.setdefault(call.server, []).append(call)
                    calls.append(call)
            for server, own in unjoined.items():
                _mark_off_wire(own, transcript.client, recorded.get(server, []), names)
        calls.sort(key=started_at)
        is_counterfactual = any("counterfactual" in recording.labels for recording in self.recordings)
        for builder in self._builders.values():
            builder.rewind(since, is_counterfactual)
        candidates = cache(self._candidates)
        for call in calls:
            if (owner := self._builders.get(call.conversation)) is None:
                # A call that names no conversation belongs to the latest one to have started.
                keys = candidates(call.source, call.conversation)
                latest = bisect_right(keys, call.started, key=starts.__getitem__) - 1
                owner = self._builders[keys[max(0, latest)]]
            owner.add(call)

    def _by_client_name(self, client: Client, names: dict[int, str]) -> dict[str, list[RecordingParser]]:
        """The recordings under each name that this client may give their server."""
        found: dict[str, list[RecordingParser]] = {}
        for name, launches in launches_by_server(launches_of(self.recordings), names).items():
            recordings = list(dict.fromkeys(recording for recording, _ in launches))
            seen = [self._join.server_names.get(recording.source, name) for recording in recordings]
            found |= dict.fromkeys((name, client.tool_name(name), *seen), recordings)
        return found

    def _candidates(self, source: int, caller: str | None) -> list[str | None]:
        """The conversations that may have made a call in this recording, oldest first."""
        recording = next(each for each in self.recordings if each.source == source)
        threads = recording.connections[caller].threads if caller in recording.connections else ()
        keys = [key for key in self._builders if recording in self._recordings_of(key)]
        return [key for key in keys if key in threads] or keys or list(self._builders)


def _mark_off_wire(
    calls: list[Call], client: Client, recordings: list[RecordingParser], names: dict[int, str]
) -> None:
    """Give calls that only a transcript holds the wire's names, and note whether their server missed them."""
    listed = {client.tool_name(tool): tool for _, each in launches_of(recordings) for tool in each.menu.known}
    spans = [
        (each.started, each.time if each.is_closed and not each.exit else math.inf) for each in recordings
    ]
    for call in calls:
        was_listening = any(start <= call.started <= end for start, end in spans)
        call.on_wire = False if call.model_result and was_listening else None
        if recordings:
            call.server = names[recordings[0].source]
            name = plain_name(listed.get(call.listed_tool, call.listed_tool))
            if call.gateway:
                call.gateway = replace(call.gateway, name=name)
            else:
                call.tool = name

"""Read a bundle's files into the fold, all at once or a little at a time as they grow."""

import contextlib
import time
from dataclasses import dataclass
from pathlib import Path

from mcpwatch.jsontext import parse_json
from mcpwatch.metrics.measure import MALFORMED, Measurer
from mcpwatch.model import Session, Source
from mcpwatch.protocol.file_parser import FileParser
from mcpwatch.protocol.recording_parser import RecordingParser
from mcpwatch.recording.liveness import is_live
from mcpwatch.recording.reader import Tail
from mcpwatch.sessions.discovery import SessionFiles
from mcpwatch.sessions.files import modified
from mcpwatch.sessions.merger import SessionMerger
from mcpwatch.sessions.transcript_parser import TranscriptParser
from mcpwatch.tokens.counter import Counter

CHUNK = 1 << 17  # bytes; a few milliseconds of work
LIVENESS_SECONDS = 0.5
QUIET_SECONDS = 600  # an unfinished transcript this stale is taken as abandoned


@dataclass(eq=False)
class _Followed:
    tail: Tail
    trace: FileParser


class Feed:
    def __init__(self, bundle: SessionFiles, measurer: Measurer) -> None:
        self._measurer = measurer
        self._assembly = SessionMerger(bundle.id, measurer)
        self._followed: dict[Path, _Followed] = {}
        self._processes: dict[object, int] = {}
        self._behind: list[_Followed] = []
        self._is_stale = True
        self._next_liveness_check = 0.0
        self.include(bundle)

    @property
    def sessions(self) -> list[Session]:
        return self._assembly.sessions

    @property
    def _counters(self) -> list[Counter]:
        return [counter for counter in (self._measurer.counter, self._measurer.claude_counter) if counter]

    @property
    def is_busy(self) -> bool:
        return bool(self._behind) or any(counter.is_busy for counter in self._counters)

    @property
    def _can_read(self) -> bool:
        return bool(self._behind) and not self._measurer.counter.is_full

    @property
    def progress(self) -> tuple[int, int]:
        """Bytes read, and bytes in all."""
        tails = [each.tail for each in self._followed.values()]
        return sum(tail.offset for tail in tails), sum(tail.size for tail in tails)

    def include(self, bundle: SessionFiles) -> None:
        """Take in the files that have appeared since."""
        assembly = self._assembly
        for recording in bundle.recordings:
            if recording.path not in self._followed:
                process = self._processes.setdefault(recording.owner, len(self._processes))
                assembly.wires.append(
                    RecordingParser(len(assembly.files), self._measurer, recording.header, process)
                )
                self._follow(Source(str(recording.path)), assembly.wires[-1])
        for file in bundle.transcripts:
            if file.path not in self._followed:
                fallback = bundle.recordings[0].header.started if bundle.recordings else modified(file.path)
                trace = TranscriptParser(
                    len(assembly.files),
                    self._measurer,
                    file.client,
                    file.started or fallback,
                    bool(file.started),
                )
                trace.about.conversation = file.conversation
                assembly.transcripts.append(trace)
                self._follow(Source(str(file.path), file.client.name), trace)
        presumed = {self._followed[path].trace.source for path in bundle.presumed}
        self._is_stale |= presumed != assembly.presumed
        assembly.presumed = presumed

    def _follow(self, source: Source, trace: FileParser) -> None:
        self._assembly.files.append(source)
        self._followed[Path(source.path)] = _Followed(Tail(Path(source.path)), trace)
        self._is_stale = True

    def advance(self, seconds: float) -> bool:
        """Work for about this long, never waiting. Returns whether anything changed."""
        deadline = time.monotonic() + seconds
        asks_liveness = deadline > self._next_liveness_check
        if asks_liveness:
            self._next_liveness_check = deadline + LIVENESS_SECONDS
        self._look(asks_liveness)
        counted = [counter.collect() for counter in self._counters]
        while self._can_read:
            self._read()
            if not self._behind:
                self._look()
            if time.monotonic() >= deadline:
                break
        return self._settle() or any(counted)

    def finish(self) -> None:
        """Read and count all that the files hold now."""
        self._look()
        while self._behind:
            if not self._can_read:
                self._measurer.counter.collect(wait=True)
            self._read()
        self._look()
        self._settle()
        for counter in self._counters:
            counter.finish()

    def close(self) -> None:
        for each in self._followed.values():
            each.tail.close()

    def _settle(self) -> bool:
        changed, self._is_stale = self._is_stale, False
        if changed:
            self._assembly.update()
            for counter in self._counters:
                counter.collect()
        return changed

    def _look(self, asks_liveness: bool = True) -> None:
        self._behind = []
        for each in self._followed.values():
            if each.trace.is_closed and isinstance(each.trace, RecordingParser):
                continue
            # Asked before the size, so that a last write is never missed.
            is_over = asks_liveness and not each.trace.is_closed and self._is_over(each)
            if each.tail.has_more():
                self._behind.append(each)
            elif is_over:
                each.trace.is_torn = bool(each.tail.torn.strip())
                each.trace.close()
                each.tail.close()
                self._is_stale = True

    def _is_over(self, each: _Followed) -> bool:
        trace = each.trace
        if not isinstance(trace, TranscriptParser):
            return not is_live(each.tail.path) and (each.tail.path.exists() or not each.tail.is_open)
        wires, conversation = self._assembly.wires, trace.about.conversation
        return (
            not trace.timed
            or time.time() - trace.time > QUIET_SECONDS
            or (bool(wires) and all(wire.is_closed for wire in wires))
            or any(
                other.totals
                for other in self._assembly.transcripts
                if other.about.conversation == conversation
            )
        )

    def _read(self) -> None:
        # The file that is furthest behind goes first, so that calls arrive nearly in order.
        each = min(self._behind, key=lambda each: each.trace.time)
        tail, trace = each.tail, each.trace
        offset, lines = tail.read(CHUNK)
        if tail.torn and isinstance(trace, TranscriptParser):
            with contextlib.suppress(*MALFORMED):
                parse_json(tail.torn)  # a whole row that only lacks its newline
                lines.append(tail.torn)
                tail.take_torn()
        trace.feed(offset, lines)
        self._is_stale = True
        if not lines or tail.offset + len(tail.torn) >= tail.size:
            self._behind.remove(each)
            if trace.is_closed:
                tail.close()

"""Find the processes that served one conversation: it was resumed, or used a proxy beside its own servers."""

import contextlib
import mmap
from functools import lru_cache
from pathlib import Path

from mcpwatch.clients.base import Client
from mcpwatch.clients.fields import table
from mcpwatch.jsontext import parse_json
from mcpwatch.metrics.measure import MALFORMED
from mcpwatch.recording.format import OPEN
from mcpwatch.recording.reader import parse_record
from mcpwatch.sessions.discovery import Catalog, Named, Process, SessionFiles
from mcpwatch.sessions.files import TranscriptFile, modified

MAX_CALLERS = 32
_OPENING = b"\t%b\t" % OPEN


def bundle_kin(
    catalog: Catalog, process: Process, named: Named, wanted: list[TranscriptFile]
) -> SessionFiles:
    """One bundle for them all, or each would count the whole conversation as its own."""
    family, bundles = {process.owner: process}, {}
    while waiting := [each for owner, each in family.items() if owner not in bundles]:
        member = waiting[0]
        bundle = bundles[member.owner] = catalog.bundle_process(member, named, wanted)
        for file in bundle.transcripts:
            others = [
                other
                for other in catalog.owners(file, named.processes or None)
                if other.owner not in family and _labels(other) == _labels(member)
            ]
            if others and _served(member, file):
                family |= {other.owner: other for other in others if _served(other, file)}
    parts = sorted(bundles.values(), key=lambda bundle: (bundle.recordings[0].header.started, bundle.id))
    return SessionFiles(
        parts[0].id,
        sorted((file for part in parts for file in part.recordings), key=lambda file: file.header.started),
        list({file.path: file for part in parts for file in part.transcripts}.values()),
        frozenset().union(*(part.presumed for part in parts)),
    )


def _labels(process: Process) -> dict[str, str]:
    return process.recordings[0].header.labels


def _served(process: Process, transcript: TranscriptFile) -> bool:
    """Whether the transcript holds the first call that a client sent one of these servers after it began."""
    return any(
        _holds(transcript.path, modified(transcript.path), use_id)
        for file in process.recordings
        for use_id in _first_use_ids(
            file.path, modified(file.path), transcript.client, transcript.started or 0.0
        )
    )


@lru_cache(maxsize=4096)
def _first_use_ids(recording: Path, _version: float, client: Client, since: float) -> list[str]:
    first: dict[object, str | None] = {}
    caller = None  # a proxy notes who is calling just before the request
    with contextlib.suppress(OSError), recording.open("rb") as lines:
        for line in lines:
            if b'"tools/call"' not in line and _OPENING not in line:
                continue
            with contextlib.suppress(*MALFORMED):
                time, kind, _, body = parse_record(line)
                if time >= since and kind == OPEN:
                    caller = parse_json(body)["client"]
                elif time >= since and caller not in first:
                    first[caller] = client.wire_keys(table(parse_json(body)["params"].get("_meta"))).use_id
            if None in first or len(first) >= MAX_CALLERS:
                break
    return [use_id for use_id in first.values() if use_id]


@lru_cache(maxsize=4096)
def _holds(transcript: Path, _version: float, use_id: str) -> bool:
    with (
        contextlib.suppress(OSError, ValueError),
        transcript.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as text,
    ):
        return text.find(f'"{use_id}"'.encode()) >= 0
    return False

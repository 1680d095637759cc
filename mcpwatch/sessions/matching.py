"""Decide which recordings and transcripts form a session. This is pure: `facts.py` does the reading.

Shared call ids decide first, then equal calls at the same time. A folder or a parent process only breaks
ties, and places the files that have no call in common with any other.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from mcpwatch.clients.transcript import Transcript
from mcpwatch.recording.reader import Recording

START_UP_SECONDS = 30  # a client may open its transcript this long before or after it starts its servers
SIBLING_SECONDS = 5  # a client starts all of its servers within this time

CallSignature = tuple[str, int]  # a tool's name and the digest of the arguments


@dataclass(eq=False)
class RecordingFacts:
    """What the matcher knows of a recording."""

    file: Recording
    folder: str | None
    ended: float  # infinite while the tee is writing
    client: str | None = None  # its name in the registry, or else as it introduced itself
    server: str = ""
    is_probe: bool = True  # the client has only asked for the protocol version
    call_ids: set[str] = field(default_factory=set)
    conversations: set[str] = field(default_factory=set)  # those that its calls name
    call_times: dict[CallSignature, list[float]] = field(default_factory=dict)  # of calls with no id

    @property
    def started(self) -> float:
        return self.file.header.started


@dataclass(eq=False)
class ConversationFacts:
    """What the matcher knows of a main transcript and its subagents."""

    transcripts: list[Transcript]  # the main one first
    folder: str | None
    started: float
    ended: float
    call_ids: set[str] = field(default_factory=set)
    call_spans: dict[CallSignature, list[list[float]]] = field(default_factory=dict)  # earliest, latest
    menu_servers: set[str] = field(default_factory=set)  # those that it shows to the model
    answering_servers: set[str] = field(default_factory=set)

    @property
    def main(self) -> Transcript:
        return self.transcripts[0]


class SessionFiles(NamedTuple):
    """Files that are read together. They make a session for each conversation in them, usually one."""

    processes: list[list[Recording]]  # the recordings of each agent process
    transcripts: list[Transcript]
    served_by: dict[str, set[Path]]  # a conversation -> the recordings of its servers

    @property
    def recordings(self) -> list[Recording]:
        """Oldest first."""
        return sorted((file for process in self.processes for file in process), key=oldest_first)

    @property
    def started(self) -> float:
        """Of the first transcript; infinite where that has no times, or there is none."""
        return (self.transcripts[0].started if self.transcripts else None) or float("inf")

    @property
    def id(self) -> str:
        return self.recordings[0].path.stem if self.processes else self.transcripts[0].conversation


_Process = list[RecordingFacts]
_Links = dict[ConversationFacts, list[RecordingFacts]]


def oldest_first(file: Recording) -> tuple[float, str]:
    return file.header.started, file.path.name


def process_key(file: Recording) -> Hashable:
    """Equal for the recordings that one agent process is known to have started."""
    header, labels = file.header, file.header.labels
    parent = (header.parent_pid, str(header.parent_started)) if header.parent_started else file.path
    return labels.get("group") or parent, labels.get("arm"), labels.get("task"), labels.get("run")


def is_saved(transcript: Transcript) -> bool:
    """Whether the client saved it, rather than printed it. A saved one is named after its conversation."""
    return bool(transcript.key.part) or transcript.conversation[:8] in "/".join(
        transcript.key.path.parts[-2:]
    )


def match(
    recordings: Sequence[RecordingFacts], conversations: Sequence[ConversationFacts]
) -> list[SessionFiles]:
    """Every file is in exactly one of the results."""
    recordings = sorted(recordings, key=lambda each: oldest_first(each.file))
    by_agents = [*filter(_is_agents, recordings)]
    links = _link_by_calls(by_agents, conversations)
    processes = _group_processes(recordings, links)
    candidates = [process for process in processes if process[0] in by_agents]
    served = {
        conversation: _processes_of(conversation, links, candidates, conversations)
        for conversation in conversations
    }
    return [
        SessionFiles(
            [[each.file for each in process] for process in own_processes],
            _in_reading_order(own),
            _served_by(own, served, links),
        )
        for own_processes, own in _connected(processes, served)
    ]


def is_settled(recordings: Sequence[RecordingFacts], conversations: Sequence[ConversationFacts]) -> bool:
    """Whether no later call can change the match: one conversation and one process, which share an id."""
    if len(conversations) != 1 or len({process_key(each.file) for each in recordings}) != 1:
        return False
    return any(
        _is_agents(each) and _overlap(each, conversations[0]) and _shared_ids(each, conversations[0])
        for each in recordings
    )


def _is_agents(recording: RecordingFacts) -> bool:
    """A rerun repeats an agent's calls, but no agent made them."""
    return "counterfactual" not in recording.file.header.labels


def _overlap(recording: RecordingFacts, conversation: ConversationFacts) -> bool:
    return (
        recording.started <= conversation.ended and conversation.started <= recording.ended + SIBLING_SECONDS
    )


def _link_by_calls(
    recordings: Sequence[RecordingFacts], conversations: Sequence[ConversationFacts]
) -> _Links:
    """Scripted runs repeat ids and agents repeat calls, so a call is evidence for its best match only."""
    pairs = [
        (recording, conversation, *shared)
        for conversation in conversations
        for recording in recordings
        if _overlap(recording, conversation) and (shared := _shared_calls(recording, conversation))[0]
    ]
    pairs.sort(key=lambda pair: (pair[0].folder != pair[1].folder, abs(pair[0].started - pair[1].started)))
    links: _Links = defaultdict(list)
    claims: dict[object, list[tuple[object, set[object]]]] = defaultdict(list)
    for recording, conversation, recorded, told in pairs:
        # A saved transcript and the printed output of the same run are not rivals.
        identity = (conversation.main.conversation, conversation.folder)
        taken = [calls for owner, calls in claims[recording] if owner != identity]
        if recorded.difference(*taken) and told.difference(*(calls for _, calls in claims[conversation])):
            links[conversation].append(recording)
            claims[recording].append((identity, recorded))
            claims[conversation].append((recording, told))
    return dict(links)


def _shared_ids(recording: RecordingFacts, conversation: ConversationFacts) -> set[object]:
    ids: set[object] = set(recording.call_ids & conversation.call_ids)
    if conversation.main.conversation in recording.conversations:
        ids.add((conversation.main.conversation, recording))
    return ids


def _shared_calls(
    recording: RecordingFacts, conversation: ConversationFacts
) -> tuple[set[object], set[object]]:
    """The calls that both hold, as the recording knows them and as the conversation does."""
    if ids := _shared_ids(recording, conversation):
        return ids, ids
    recorded, told = set[object](), set[object]()
    for signature in recording.call_times.keys() & conversation.call_spans.keys():
        times, free = recording.call_times[signature], 0
        for index, (earliest, latest) in enumerate(conversation.call_spans[signature]):
            at = bisect_left(times, earliest, lo=free)
            if at < len(times) and times[at] <= latest:
                recorded.add((signature, at))
                told.add((signature, index))
                free = at + 1
    return recorded, told


def _group_processes(recordings: Sequence[RecordingFacts], links: _Links) -> list[_Process]:
    by_key: dict[Hashable, _Process] = defaultdict(list)
    for recording in recordings:
        by_key[process_key(recording.file)].append(recording)
    processes: list[_Process] = []
    siblings: list[_Process] = []
    for process in by_key.values():
        if not _may_be_under_helper(process):
            processes.append(process)
        elif home := next((each for each in reversed(siblings) if _are_siblings(each, process, links)), None):
            home += process
        else:
            processes.append(process)
            siblings.append(process)
    return processes


def _may_be_under_helper(process: _Process) -> bool:
    """Some clients start each server under a helper process of its own, so that it has no siblings by parent."""
    header = process[0].file.header
    has_one_server = len({each.server for each in process}) == 1
    return bool(header.parent_pid) and "group" not in header.labels and has_one_server


def _are_siblings(earlier: _Process, later: _Process, links: _Links) -> bool:
    """Whether one client started these different servers at the same time and place."""
    first, new = earlier[0], later[0]
    if new.started - first.started > SIBLING_SECONDS or not new.client:
        return False
    if (first.client, first.folder, first.file.header.labels) != (
        new.client,
        new.folder,
        new.file.header.labels,
    ):
        return False
    running = [each for each in earlier if not each.is_probe]  # a probe goes to a throwaway copy
    if any(each.server == new.server for each in running) or (
        running and all(each.ended < new.started for each in running)
    ):
        return False
    ours, theirs = (
        {conversation for conversation, linked in links.items() if not set(linked).isdisjoint(process)}
        for process in (earlier, later)
    )
    return not (ours and theirs and ours.isdisjoint(theirs))


def _processes_of(
    conversation: ConversationFacts,
    links: _Links,
    processes: list[_Process],
    conversations: Sequence[ConversationFacts],
) -> list[_Process]:
    """With no call on any wire, a conversation gets a process only if no other process could be its own."""
    if linked := set(links.get(conversation, ())):
        return [process for process in processes if not linked.isdisjoint(process)]
    running = [
        process
        for process in processes
        if any(each.client == conversation.main.client and _overlap(each, conversation) for each in process)
    ]
    owners = [process for process in running if _works_in(process, conversation.folder)] or [
        process for process in running if _started_for(process, conversation, links, conversations)
    ]
    return owners if len(owners) == 1 and _could_serve(owners[0], conversation, links) else []


def _works_in(process: _Process, folder: str | None) -> bool:
    """A client starts its servers in its own folder, unless its config names another. A proxy has none."""
    return any(each.folder == folder or each.file.header.transport == "http" for each in process)


def _started_for(
    process: _Process, conversation: ConversationFacts, links: _Links, rivals: Sequence[ConversationFacts]
) -> bool:
    """Whether a process in another folder has servers that this conversation names, and started with it alone."""
    if conversation.menu_servers.isdisjoint(each.server for each in process):
        return False
    if any(not set(linked).isdisjoint(process) for linked in links.values()):
        return False
    claimants = {
        each.main.conversation
        for each in rivals
        if each.main.client == conversation.main.client
        and any(_overlap(recording, each) for recording in process)
        and (_works_in(process, each.folder) or abs(each.started - process[0].started) <= SIBLING_SECONDS)
    }
    return claimants == {conversation.main.conversation}


def _could_serve(process: _Process, conversation: ConversationFacts, links: _Links) -> bool:
    if conversation.main.started and conversation.started < process[0].started - START_UP_SECONDS:
        return False
    if not conversation.answering_servers.isdisjoint(each.server for each in process):
        return False  # it had an answer from a server of that name, but not through this tee
    has_calls = any(each.call_ids or each.call_times for each in process)
    has_owner = any(not set(linked).isdisjoint(process) for linked in links.values())
    is_live = any(each.ended == float("inf") for each in process)  # the transcript may yet catch up
    return is_live or has_owner or not has_calls


def _connected(
    processes: list[_Process], served: dict[ConversationFacts, list[_Process]]
) -> Iterator[tuple[list[_Process], list[ConversationFacts]]]:
    """A resumed conversation joins processes, and a process that outlives /clear joins conversations."""
    group_of: dict[object, list[object]] = {process[0]: [process[0]] for process in processes}
    group_of |= {conversation: [conversation] for conversation in served}
    saved = {each.main.conversation: each for each in served if is_saved(each.main)}
    for conversation, own in served.items():
        related: list[object] = [process[0] for process in own]
        if not is_saved(conversation.main) and conversation.main.conversation in saved:
            related.append(saved[conversation.main.conversation])
        for other in related:
            if group_of[other] is not (group := group_of[conversation]):
                group += group_of[other]
                group_of |= dict.fromkeys(group, group)
    for group in {id(group): group for group in group_of.values()}.values():
        yield [each for each in processes if each[0] in group], [each for each in served if each in group]


def _in_reading_order(conversations: list[ConversationFacts]) -> list[Transcript]:
    """A saved transcript tells more than the printed output of the same run, so it comes first."""
    ordered = sorted(conversations, key=lambda each: (not is_saved(each.main), each.started, each.main.key))
    transcripts = [each.main for each in ordered] + [sub for each in ordered for sub in each.transcripts[1:]]
    return list({transcript.key: transcript for transcript in transcripts}.values())


def _served_by(
    conversations: list[ConversationFacts], served: dict[ConversationFacts, list[_Process]], links: _Links
) -> dict[str, set[Path]]:
    """One daemon may serve several projects, so a server in another conversation's folder is that one's."""
    paths: dict[str, set[Path]] = defaultdict(set)
    for conversation in conversations:
        foreign = {other.folder for other in conversations} - {conversation.folder}
        paths[conversation.main.conversation] |= {
            each.file.path
            for process in served[conversation]
            for each in process
            if each.folder not in foreign
            or each.file.header.transport == "http"
            or each in links.get(conversation, ())
        }
    return dict(paths)

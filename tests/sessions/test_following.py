"""Following, seeking and reading afresh must all tell the same story."""

import itertools
import json
import time
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.json import encode

from mcpwatch.metrics.columns import call_facts
from mcpwatch.metrics.session import MetricsCache, metrics_of
from mcpwatch.metrics.summarize import summarize
from mcpwatch.sessions.store import SessionStore
from mcpwatch.tui.playhead import Playhead, timestamps_of
from tests.support.traffic import Traffic, tool
from tests.support.transcripts import ClaudeCodeChat

folders = itertools.count()
steps = st.lists(
    st.tuples(
        st.sampled_from(["ok", "ok", "error", "timeout", "hang", "answer", "list"]),
        st.sampled_from(["query", "search"]),
        st.sampled_from(["user", "users", "orders"]),
        st.integers(0, 1),
    ),
    min_size=1,
    max_size=25,
)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """Blocks of a few calls, so that short sessions cross their edges."""
    monkeypatch.setattr("mcpwatch.metrics.session.BLOCK", 3)


def play(script, chat=None):
    start = time.time() - 5_000
    servers = [
        Traffic([tool("query")], name, "claude-code", start + at, group="g") for at, name in enumerate("ab")
    ]
    hanging = [[], []]
    for action, name, table, side in script:
        traffic = servers[side]
        traffic.time = max(*(each.time for each in servers), chat.time if chat else 0)
        if action == "list":
            traffic.list([tool(name), tool(table)])
        elif action == "hang":
            meta = {"claudecode/toolUseId": f"untold-{traffic.time}"}
            call = {"name": name, "arguments": {"table": table}, "_meta": meta}
            hanging[side].append(traffic.send("tools/call", call).id)
        elif action == "answer" and hanging[side]:
            traffic.raw("s", {"id": hanging[side].pop(0), "result": {"content": [], "isError": True}})
        else:
            text = {"error": "no such table", "timeout": "Request timed out"}.get(action, f"rows of {table}")
            if chat:
                chat.time = traffic.time
                chat.call(traffic.server, name, {"table": table}, text + " as received", error=action != "ok")
            meta = chat and {"claudecode/toolUseId": chat.use_ids[-1]}
            traffic.call(name, {"table": table}, text, error=action != "ok", meta=meta)
    return servers


def story(metrics):
    facts = summarize(metrics).as_json()
    keys = (
        "menu",
        "call_count",
        "failed",
        "intents",
        "first_attempt_success",
        "retries",
        "tokens",
        "tools",
        "usage",
        "bill",
    )
    return {key: facts[key] for key in keys} | {"worst": metrics.worst_tool}


@given(steps, st.randoms(use_true_random=False), st.booleans())
def test_following_files_as_they_grow_equals_a_fresh_read(tmp_path, script, chance, has_transcript):
    folder = tmp_path / str(next(folders))
    chat = ClaudeCodeChat(start=time.time() - 5_000) if has_transcript else None
    paths = [traffic.save(folder) for traffic in play(script, chat)]
    paths += [chat.finish().write(folder / "chat-1.jsonl")] if chat else []
    unwritten = {}
    for path in paths:
        first, _, unwritten[path] = path.read_bytes().partition(b"\n")
        path.write_bytes(first + b"\n")
    store = SessionStore(folder)
    with mock.patch("mcpwatch.recording.liveness.is_live", lambda path: bool(unwritten[Path(path)])):
        loader = store.loader(store.find([folder])[0])
        cache, snapshots = MetricsCache(), []
        while growing := [path for path in paths if unwritten[path]]:
            path, size = chance.choice(growing), chance.randint(1, 900)
            with path.open("ab") as file:
                file.write(unwritten[path][:size])
            unwritten[path] = unwritten[path][size:]
            store.catalog.refresh()
            loader.look_for_files()
            loader.advance(1)
            snapshots.append((loader.session, encode(loader.session.calls)))
            story(cache.at(loader.session))
        loader.catch_up()
    loader.close()
    fresh = SessionStore(folder / "other").sessions([folder])[0]
    assert story(cache.at(loader.session)) == story(metrics_of(fresh))
    assert [*call_facts(loader.session.calls, cache.at(loader.session))] == [
        *call_facts(fresh.calls, metrics_of(fresh))
    ]
    assert [encode(session.calls) for session, _ in snapshots] == [calls for _, calls in snapshots]


@given(steps, st.lists(st.floats(0, 1), min_size=1, max_size=4))
def test_seeking_equals_playing_and_equals_a_recording_that_stops_there(tmp_path, script, shares):
    folder = tmp_path / str(next(folders))
    servers = play(script)
    [traffic.save(folder) for traffic in servers]
    session = SessionStore(folder).session()
    seeker, seeking = Playhead(), MetricsCache()
    seeker.set_stops(timestamps_of(session), stay_at_end=False)
    for share in shares:
        seeker.seek(share)
        timestamp = seeker.position
        player, playing = Playhead(), MetricsCache()
        player.set_stops(seeker.stops, stay_at_end=False)
        while player.position < timestamp:
            player.step(1)
            story(playing.at(session, player.position))
        assert story(seeking.at(session, timestamp)) == story(playing.at(session, player.position))

        past = tmp_path / str(next(folders))
        for traffic in servers:
            header, *records = traffic.lines
            kept = [line for line in records if float(line.split("\t")[0]) <= timestamp]
            if json.loads(header)["started"] <= timestamp:
                (past / "recordings").mkdir(parents=True, exist_ok=True)
                (past / f"recordings/{traffic.server}.mcpwatch").write_bytes(
                    "\n".join([header, *kept, ""]).encode()
                )
        if timestamp < session.ended:
            assert story(seeking.at(session, timestamp)) == story(metrics_of(SessionStore(past).session()))

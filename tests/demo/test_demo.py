import json

import psutil
import pytest

from mcpwatch.demo.background import playing
from mcpwatch.demo.play import play
from tests.support.records import all_written, eventually
from tests.support.reports import tokens
from tests.support.systems import IS_WINDOWS


def check_bill(session, transcript):
    """Each result is carried by every later request, and each request is priced at the example rates."""
    rows = [json.loads(line) for line in transcript.read_text().splitlines()]
    usages = [row["usage"] for row in rows if row["type"] == "request"]
    results = [tokens(row["text"]) for row in rows if row["type"] == "result"]
    arguments = [
        tokens(json.dumps(row["arguments"], separators=(",", ":"))) for row in rows if row["type"] == "call"
    ]
    assert len(usages) == len(results) + 1
    calls = sum(
        sent + (sent + got) * (len(results) - at)
        for at, (sent, got) in enumerate(zip(arguments, results, strict=True))
    )
    cost = sum(0.3 * each["cache_read"] + 3.75 * each["cache_write"] + 15 * each["output"] for each in usages)
    bill = session["bill"]
    assert bill["tokens"] == sum(sum(each.values()) for each in usages)
    assert bill["cost"] == pytest.approx(cost / 1e6)
    assert bill["parts"]["calls"]["tokens"] == pytest.approx(calls, rel=0.02)


def test_the_demo_records_both_arms_and_says_that_it_is_scripted(mcpwatch, tmp_path, data):
    done = mcpwatch("demo", "--dir", "kept", "--json")
    assert "scripted" in done.stderr and not data.exists()
    baseline, compact = json.loads(done.stdout)["sessions"]
    assert (baseline["labels"]["arm"], compact["labels"]["arm"]) == ("baseline", "compact")
    assert compact["menu"]["tokens"] < baseline["menu"]["tokens"] / 2
    assert baseline["retries"] == {"corrective": 2, "infrastructure": 1}
    assert compact["retries"] == {"corrective": 7, "infrastructure": 1}
    assert len({server["protocol"] for server in baseline["servers"]}) == 2
    assert baseline["menu"]["unused"] and baseline["resources"]["calls"] == 1
    recordings = all_written(tmp_path / "kept")
    assert len(recordings) == 4 and all(each.bodies("e") for each in recordings)
    traffic = b"".join(each.raw for each in recordings)
    assert b"notifications/progress" in traffic and b"notifications/tools/list_changed" in traffic
    assert baseline["labels"]["verdict"] == compact["labels"]["verdict"] == "pass"
    for session in (baseline, compact):
        check_bill(session, next((tmp_path / "kept/transcripts").glob(f"*-{session['labels']['arm']}.jsonl")))
        findings = json.loads(mcpwatch("findings", session["id"], "--dir", "kept", "--json").stdout)[
            "findings"
        ]
        assert {"oversize-results", "retry-prone"} <= {each["kind"] for each in findings}


def test_a_wrong_answer_fails(mcpwatch, data, monkeypatch):
    monkeypatch.setattr("mcpwatch.demo.play.TRUE_CAUSE", "damaged")
    play(data)
    assert [arm["completion_rate"] for arm in json.loads(mcpwatch("compare", "--json").stdout)["arms"]] == [
        0,
        0,
    ]


def test_quitting_midway_stops_the_player_and_its_servers(data):
    before = set(psutil.Process().children(recursive=True))
    with playing(data):
        eventually(lambda: any(b"tools/call" in path.read_bytes() for path in data.glob("recordings/*")))
        started = set(psutil.Process().children(recursive=True)) - before
    assert len(started) >= 5 if IS_WINDOWS else len(started) == 5  # Windows adds launchers
    assert not any(process.is_running() for process in started)
    assert all(each.bodies("end") for each in all_written(data))

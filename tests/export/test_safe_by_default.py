"""What leaves mcpwatch holds no payload unasked, and nothing that a terminal would act on."""

import json
import re
from pathlib import Path

import pytest

from mcpwatch.export import recording
from mcpwatch.recording.reader import parse_record
from tests.support.traffic import Traffic, run, tool
from tests.support.transcripts import ClaudeCodeChat

HOSTILE = "a\x1b]0;title\x07\x9b2J\x7f\u202e\u2066\u200f\u061cz"
UNSAFE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")


@pytest.mark.parametrize("options", [[], ["--format", "jsonl"], ["--no-redact"], ["--no-payloads"]])
def test_by_default_nothing_that_was_sent_or_received_is_exported(data, home, options):
    traffic = Traffic([tool("query")]).call(
        "query", {"private-name": "private-a"}, "no private-a", error=True
    )
    path = traffic.call("query", {"private-name": "private-b"}, "private rows").raw("e", "private").save(data)
    ClaudeCodeChat().call("db", "login", {"pin": "private"}, "private").finish().save(home)
    exported = run("export", path, home / ".claude", *options).stdout
    assert "one argument changed" in exported and "login" in exported
    assert "private" not in exported
    assert "private rows" in run("export", path, "--payloads").stdout


def test_a_recording_asks_for_the_flag(data):
    Traffic().call("a", {}).save(data)
    for options in (["--format", "recording"], ["-o", "copy.mcpwatch"]):
        refused = run("export", *options, status=2)
        assert "Add --payloads" in refused.stderr and not refused.stdout
    assert not Path("copy.mcpwatch").exists()


@pytest.fixture
def hostile(data):
    traffic = Traffic([tool(HOSTILE, tokens=3000)], server=HOSTILE, arm=HOSTILE, task=HOSTILE)
    for attempt in range(6):
        traffic.call(HOSTILE, {HOSTILE: attempt}, HOSTILE, error=True)
    log = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": HOSTILE}}
    traffic.raw("s", json.dumps(log, ensure_ascii=False)).raw("e", HOSTILE).raw("e", "a\rb").raw("s", "\x9b")
    return traffic.save(data)


@pytest.mark.parametrize(
    "command",
    [
        *(f"{name} --json" for name in ("report", "findings", "sessions", "compare")),
        "check --json --max-menu-tokens 1000000",
        *(f"export --payloads --format {kind}" for kind in ("csv", "jsonl", "recording")),
        "export --payloads --format recording --no-redact",
    ],
)
def test_controls_and_bidi_marks_are_escaped(hostile, command):
    printed = run(*command.split()).stdout_bytes.decode()
    assert not UNSAFE.search(printed)
    assert "\\u202e" in printed or command.startswith("check")
    if "--json" in command:
        json.loads(printed)


def test_escaping_a_recording_changes_no_record(hostile):
    hostile.write_bytes(hostile.read_bytes().replace(b"a\rb", b"a\rb\x9b"))
    run("export", "--payloads", "--no-redact", "-o", "copy.mcpwatch")

    def bodies(path):
        records = map(parse_record, (line + b"\n" for line in Path(path).read_bytes().split(b"\n")[1:-1]))
        return [
            json.loads(each.body) if each.body[:1] == b"{" else each.body.rstrip(b"\n") for each in records
        ]

    assert bodies("copy.mcpwatch") == bodies(hostile)
    assert "\r" not in Path("copy.mcpwatch").read_bytes().decode()


@pytest.mark.parametrize("kind", ["csv", "recording"])
def test_a_line_too_long_to_mask_is_refused_before_anything_is_written(data, monkeypatch, kind):
    monkeypatch.setattr(recording, "LARGEST_MESSAGE", 2000)
    Traffic().call("a", {}, "x" * 2001).save(data)
    refused = run("export", "--payloads", "--format", kind, status=2)
    assert "line 5: a message of over" in refused.stderr and not refused.stdout

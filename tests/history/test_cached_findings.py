"""Findings over the stored sessions come from cached records, which follow files and prices."""

import json
import time

import pytest

from tests.support.traffic import prose
from tests.support.transcripts import ClaudeCodeChat


def test_cached_records_give_the_same_findings_and_follow_prices(home, data, mcpwatch):
    def found():
        return json.loads(mcpwatch("findings", "--json").stdout)["findings"]

    chat = ClaudeCodeChat(start=time.time() - 9000).defer("db", "query")
    for number in range(8):
        chat.call("db", "query", {"table": f"order{number}"}, "no such table", error=True)
        chat.call("db", "query", {"table": f"orders{number}"}, prose(150))
    chat.finish().save(home)
    cold = found()
    (records,) = data.glob("cache/*-records.sessions")
    written = records.stat().st_mtime_ns
    assert found() == cold and records.stat().st_mtime_ns == written
    assert b"order1" not in records.read_bytes()
    (data / "config.toml").write_text('[prices."claude-*"]\ninput = 2000\noutput = 2000\n')
    assert found()[0]["saving"]["cost"] == pytest.approx(2 * cold[0]["saving"]["cost"])

"""Changes of version and menu, and the periods before and after one."""

import pytest

from tests.support.history import DAY, MARCH_3
from tests.support.reports import tokens
from tests.support.traffic import Traffic, tool
from tests.support.transcripts import ClaudeCodeChat


def record(data, day, version, tools, cwd="/shop"):
    traffic = Traffic(tools, start=MARCH_3 + day * DAY, cwd=cwd)
    traffic.lines[2] = traffic.lines[2].replace('"name": "db"', f'"name": "db", "version": "{version}"')
    traffic.save(data)


def test_a_new_version_is_named_once_with_its_definition_changes(data, history, mcpwatch):
    old = [tool("query", arguments=("table",)), tool("drop")]
    new = [tool("query", arguments=("table", "limit")), tool("count")]
    for day, version, tools, cwd in [
        (0, "1.9", old, "/shop"),
        (1, "1.9", old, "/blog"),
        (2, "2.0", new, "/shop"),
        (3, "1.9", old, "/blog"),  # another project that has not upgraded yet
        (4, "2.0", new, "/shop"),
        (5, "2.0", new, "/blog"),
    ]:
        record(data, day, version, tools, cwd)
    (change,) = history("--changes")["changes"]
    assert (change["time"][:10], change["version_before"], change["version_after"]) == (
        "2025-03-05",
        "1.9",
        "2.0",
    )
    assert [(each["tool"], each["status"]) for each in change["tools"]] == [
        ("drop", "removed"),
        ("count", "added"),
        ("query", "changed"),
    ]
    assert "query: limit added" in mcpwatch("history", "--changes").stdout
    assert history("--changes", "--since", "2025-03-06")["changes"] == []


def test_in_transcripts_loading_other_tools_is_no_change_but_a_new_name_is(home, history):
    for day, names, loaded in [(0, "ab", "a"), (1, "ab", "b"), (2, "abc", "a")]:
        chat = ClaudeCodeChat(f"chat-{day}", start=MARCH_3 + day * DAY).defer("db", *names)
        chat.load("db", [tool(loaded)], deferral=True).finish().save(home)
    (change,) = history("--changes")["changes"]
    assert (change["time"][:10], [each["tool"] for each in change["tools"]]) == ("2025-03-05", ["c"])


def test_around_sets_the_two_periods_side_by_side(home, history, mcpwatch):
    long, short = "row " * 300, "row " * 20
    before = ClaudeCodeChat("before", start=MARCH_3).load("db", [tool("query", 200)])
    before.call("db", "query", {}, long, error=True).finish().save(home)
    after = ClaudeCodeChat("after", start=MARCH_3 + 2 * DAY).load("db", [tool("query", 40)])
    after.call("db", "query", {}, short).finish().save(home)
    ClaudeCodeChat("much-later", start=MARCH_3 + 40 * DAY).call("db", "query", {}, long).save(home)
    found = history("--around", "2025-03-04")
    (query,) = [row for row in found["rows"] if row["tool"] == "query"]
    sides = query["before"], query["after"]
    assert [side["size_per_call"] for side in sides] == [tokens(long) + 1, tokens(short) + 1]
    assert [(side["first_attempt_success"], side["requests"]) for side in sides] == [(0, 2), (1, 2)]
    assert sides[0]["menu_per_request"] - sides[1]["menu_per_request"] == pytest.approx(160, rel=0.7)
    text = mcpwatch("history", "--around", "2025-03-04").stdout
    assert "0% → 100%" in text and "observation, not an experiment" in text and "query: shorter" in text

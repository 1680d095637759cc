"""What `mcpwatch history` adds up, and how it prints it."""

import csv
import json
import tomllib

import pytest

from tests.support.history import DAY, MARCH_3, billed, by_key, shop_chat, totals
from tests.support.traffic import Traffic, tool
from tests.support.transcripts import ClaudeCodeChat, CodexChat

GROUPINGS = ("server", "tool", "project", "day", "model", "client")


@pytest.fixture
def month(home):
    shop_chat().save(home)
    shop_chat("shop-2", MARCH_3 + DAY).save(home)
    blog = ClaudeCodeChat("blog-1", "/code/blog", MARCH_3 + 2 * DAY)
    blog.model = "claude-haiku-9"
    blog.defer("db", "query").finish().save(home)


@pytest.mark.parametrize("by", GROUPINGS)
def test_rows_add_up_to_the_providers_total(month, history, by):
    data = history("--by", by)
    tokens = 2 * billed(6) + billed(1)
    assert totals(data) == (3, 6, tokens)
    assert data["total"]["cost"] == pytest.approx(tokens / 1000)
    for key in ("tokens", "cost", "calls"):
        assert sum(row[key] or 0 for row in data["rows"]) == pytest.approx(data["total"][key], abs=1e-9)
    assert sum(row["share"] or 0 for row in data["rows"]) == pytest.approx(1)


def test_a_server_that_is_never_called_is_named_with_its_cost(month, history):
    rows = by_key(history())
    assert list(rows) == ["db", "idle", "(everything else)", "(built-in tools)"]
    assert [rows["db"][key] for key in ("sessions_used", "sessions", "calls", "failed")] == [2, 3, 6, 2]
    assert rows["db"]["first_attempt_success"] == 0.5
    idle = rows["idle"]
    assert [idle[key] for key in ("sessions_used", "sessions", "first_attempt_success")] == [0, 2, None]
    assert idle["cost"] == idle["menu"]["cost"] > 0


def test_a_servers_row_is_its_share_of_the_reports_bill(home, history, mcpwatch):
    path = shop_chat().save(home)
    (bill,) = [each["bill"] for each in json.loads(mcpwatch("report", "--json", path).stdout)["sessions"]]
    rows = by_key(history())
    assert rows["(built-in tools)"]["tokens"] == bill["parts"]["builtin"]["tokens"] > 0
    for server in bill["servers"]:
        row = rows[server["server"]]
        assert (row["tokens"], row["menu"], row["waste"]) == (
            server["tokens"],
            server["menu"],
            server["waste"],
        )
    assert rows["db"]["waste"]["tokens"] > 0


def test_a_session_is_split_at_midnight_in_the_time_zone_of_each_run(home, history, monkeypatch):
    chat = ClaudeCodeChat(start=MARCH_3 + 6 * 3600).call("db", "query", {}, "1")  # 23:45 in Kathmandu
    chat.time += 20 * 60
    chat.call("db", "schema", {}, "2").finish().save(home)
    assert {key: row["tokens"] for key, row in by_key(history("--by", "day")).items()} == {
        "2025-03-03": billed(3)
    }
    monkeypatch.setenv("TZ", "NPT-5:45")
    days = history("--by", "day")
    assert [(row["key"], row["tokens"], row["calls"]) for row in days["rows"]] == [
        ("2025-03-03", billed(1), 1),
        ("2025-03-04", billed(3) - billed(1), 1),
    ]
    assert totals(days) == (1, 2, billed(3))
    assert totals(history("--since", "2025-03-04")) == (1, 1, billed(3) - billed(1))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--project", "BLOG"], (1, 0, billed(1))),
        (["--project", "blog", "--project", "sh*"], (3, 6, 2 * billed(6) + billed(1))),
        (["--model", "*opus*"], (2, 6, 2 * billed(6))),
        (["--client", "codex"], (0, 0, None)),
        (["--day", "2025-03-04"], (1, 3, billed(6))),
        (["--since", "2025-03-04", "--until", "20250304"], (1, 3, billed(6))),
        (["--until", "2025-03-03 11:00"], (0, 0, None)),
        (["--since", "30d"], (0, 0, None)),
    ],
)
def test_filters(month, history, options, expected):
    assert totals(history(*options)) == expected


def test_under_a_filter_by_tool_shares_are_still_of_the_whole_bill(month, history):
    whole, days = history("--by", "tool"), history("--by", "day", "--tool", "query")
    query = by_key(whole)["db.query"]
    assert (query["sessions_used"], query["sessions"]) == (2, 3)
    assert (days["total"]["tokens"], days["total"]["share"]) == (query["tokens"], query["share"])
    assert [row["calls"] for row in days["rows"]] == [2, 2]


def test_sessions_with_no_bill_or_no_price_count_their_calls_and_are_owned_up_to(
    home, data, history, mcpwatch
):
    shop_chat().save(home)
    unknown = shop_chat("local-1", MARCH_3 + DAY)
    for row in unknown.rows:
        row.get("message", {})["model"] = "home-made"
    unknown.save(home)
    Traffic([tool("ping")], "net").call("ping", {}).save(data)
    total = (found := history())["total"]
    assert totals(found) == (3, 7, 2 * billed(6))
    assert total["cost"] == pytest.approx(billed(6) / 1000)
    assert (total["sessions_without_bill"], total["sessions_without_price"]) == (1, 1)
    assert [by_key(found)["net"][key] for key in ("calls", "tokens", "cost")] == [1, None, None]
    text = mcpwatch("history").stdout
    assert "leave out 1 session with no record of usage" in text
    assert "Cost leaves out 1 session whose model has no known price" in text


def test_probes_and_reruns_are_left_out(data, history):
    Traffic([tool("ping")], client="mcpwatch-probe").save(data)
    Traffic([tool("ping")], counterfactual="rerun").call("ping", {}).save(data)
    assert history()["rows"] == []


def test_codex_and_its_subagents(home, history):
    main = CodexChat(start=MARCH_3, day="2025/03/03").call("db", "query", {}, "1").finish()
    child = CodexChat("thread-2", start=MARCH_3 + 2, parent="thread-1", day="2025/03/03")
    child.call("db", "schema", {}, "2").finish().save(home)
    main.save(home)
    assert totals(history("--client", "codex")) == (1, 2, billed(main.requests) + billed(child.requests))


def test_table_csv_and_snapshot_hold_the_same_figures_and_no_prompt(home, mcpwatch, tmp_path):
    shop_chat(cwd="/code/=cmd()\x1b[31m", prompt="Our secret plan").save(home)
    text = mcpwatch("history", "--by", "project").stdout
    assert f"${billed(6) / 1000:.2f}" in text and "\x1b" not in text
    table = mcpwatch("history", "--by", "project", "--csv").stdout
    (row,) = csv.DictReader(table.splitlines())
    assert (row["project"][:7], row["tokens"], row["calls"]) == ("'=cmd()", str(billed(6)), "3")
    mcpwatch("snapshot", "--history", "--by", "day", "-o", "month.toml")
    saved = (tmp_path / "month.toml").read_text()
    assert tomllib.loads(saved)["history"]["rows"][0]["tokens"] == billed(6)
    assert "secret plan" not in saved + table + mcpwatch("history", "--json").stdout
    assert "no runs to compare" in mcpwatch("compare", "month.toml", "month.toml", status=2).stderr


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--since", "last tuesday"], "neither an age"),
        (["--until", "2025-02-30"], "neither an age"),
        (["--since", "1d", "--until", "2d"], "earlier than --until"),
        (["--json", "--csv"], "one of --json and --csv"),
        (["--around", "2999-01-01"], "in the past"),
    ],
)
def test_bad_options_are_named(mcpwatch, options, words):
    assert words in mcpwatch("history", *options, status=2).stderr

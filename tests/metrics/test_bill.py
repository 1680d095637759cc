"""The bill, on conversations whose every token is known, so that the right shares can be worked out by hand."""

import json
import tempfile
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpwatch.metrics.session import metrics_of
from mcpwatch.model import Usage
from mcpwatch.sessions.store import SessionStore
from tests.support.reports import report, tokens
from tests.support.traffic import Traffic, prose, run, tool
from tests.support.transcripts import ClaudeCodeChat, GeminiChat

SYSTEM = 5_000
# Anthropic's list prices for this model, in dollars per token.
MODEL, INPUT, READ, WRITE, OUTPUT = "claude-sonnet-4-6", 3e-6, 0.3e-6, 3.75e-6, 15e-6
ARGUMENTS = {"table": "orders"}
ARGUMENT_TOKENS = tokens('{"table":"orders"}')


class Billed(ClaudeCodeChat):
    """Each request reads the previous one's context from the cache, and writes what was added to it."""

    def __init__(self, conversation="chat-1", model=MODEL, system=SYSTEM, ratio=1.0, **options):
        super().__init__(conversation, **options)
        self.model, self.ratio = model, ratio
        self.cached, self.context, self.output = 0, system, 0
        self.usages, self.side_rows = [], []

    def next_usage(self):
        self.requests += 1
        self.usages.append(Usage(0, self.cached, self.context - self.cached, self.output))
        self.cached, self.context = self.context, self.context + self.output
        return self.usages[-1]

    def size(self, text):
        return round(tokens(text) * self.ratio)

    def query(self, result, arguments=ARGUMENTS, server="db", **options):
        self.output = self.size(json.dumps(arguments, separators=(",", ":")))
        self.call(server, "query", arguments, result, **options)
        self.context += self.size(result)
        return self

    def bash(self, result):
        self.output = 1
        self.builtin("Bash", {}, result)
        self.context += self.size(result)
        return self

    def say(self, output=2):
        self.output = output
        return self.finish()

    def compact(self, to, **metadata):
        self.add("system", subtype="compact_boundary", compactMetadata=metadata)
        self.cached, self.context = 0, to
        return self

    def summarize(self, read, written):
        """A request for a summary, in the file that Claude Code keeps for such requests."""
        self.usages.append(Usage(0, read, written, 30))
        usage = {"input_tokens": 0, "cache_read_input_tokens": read, "output_tokens": 30}
        reply = {
            "requestId": f"req-{len(self.usages)}",
            "usage": usage | {"cache_creation_input_tokens": written},
        }
        for half in ({"sent": {"model": self.model, "from": {"runs": [{}]}}}, {"came": reply}):
            self.add("attachment", attachment={"type": "model_call", "source": "compact", **half})
            self.side_rows.append(self.rows.pop() | {"isSidechain": True, "agentId": "model-calls"})
        return self

    def write(self, path):
        if self.side_rows:
            side = path.with_suffix("") / "subagents/model-calls/calls.jsonl.record"
            side.parent.mkdir(parents=True, exist_ok=True)
            side.write_text("".join(json.dumps(row) + "\n" for row in self.side_rows))
        return super().write(path)

    @property
    def total(self):
        return sum(usage.total for usage in self.usages)

    @property
    def cost(self):
        return sum(u.cache_read * READ + u.cache_write * WRITE + u.output * OUTPUT for u in self.usages)


def billed(session):
    return [call["billed"]["tokens"] for call in session["calls"]]


def test_a_call_is_paid_for_by_every_request_that_carries_it(home):
    chat = Billed().query(prose(1000)).query(prose(300, 1), {"id": 1}).say().say()
    session = report(chat.save(home))
    first, second = ARGUMENT_TOKENS + tokens(prose(1000)), tokens('{"id":1}') + tokens(prose(300, 1))
    assert billed(session) == [ARGUMENT_TOKENS + 3 * first, tokens('{"id":1}') + 2 * second]
    # Written as output, written to the cache once, and then read from it twice.
    cost = ARGUMENT_TOKENS * OUTPUT + first * WRITE + 2 * first * READ
    assert session["calls"][0]["billed"]["cost"] == pytest.approx(cost)
    bill = session["bill"]
    assert (bill["tokens"], bill["cost"]) == (chat.total, pytest.approx(chat.cost))
    assert bill["parts"]["calls"]["tokens"] == sum(billed(session))
    assert (bill["cost_source"], bill["waste"]["tokens"]) == ("list", 0)


def test_the_menu_is_paid_for_by_every_request_and_is_the_first_to_be_cached(home):
    listed = tool("query", 400)
    shown = {
        "name": "mcp__db__query",
        "description": listed["description"],
        "input_schema": listed["inputSchema"],
    }
    size = tokens(json.dumps(shown, separators=(",", ":")))
    chat = Billed().load("db", [listed]).query(prose(500)).query(prose(500, 1), {"id": 1}).say()
    menu = report(chat.save(home))["bill"]["parts"]["menu"]
    assert menu["tokens"] == pytest.approx(3 * size, rel=0.01)
    assert menu["cost"] == pytest.approx(size * (WRITE + 2 * READ), rel=0.01)


def test_shares_are_in_the_providers_tokens_where_it_counts_higher(home):
    chat = Billed(ratio=1.25).query(prose(800)).query(prose(400, 1), {"id": 1}).say()
    assert billed(report(chat.save(home)))[0] == pytest.approx(2 * 1.25 * (tokens(prose(800)) + 5) + 6, abs=4)


def test_small_results_that_are_a_few_tokens_off_do_not_shrink_the_menu(home):
    def menu(name, off_by):
        chat = Billed(name).load("db", [tool("query", 400)])
        for number in range(4):
            chat.query(prose(20, number), {"id": number}).context -= off_by
        return report(chat.say().save(home / name))["bill"]["parts"]["menu"]["tokens"]

    assert menu("short", 3) == menu("exact", 0) > 0


def test_a_jump_that_a_call_cannot_explain_is_not_charged_to_it(home):
    chat = Billed().query(prose(600)).query(prose(200, 1), {"id": 1})
    chat.context += 30_000  # an attachment
    assert billed(report(chat.say().save(home)))[1] == 2 * tokens('{"id":1}') + tokens(prose(200, 1))


@pytest.mark.parametrize("is_marked", [True, False])
def test_compaction_or_a_fall_ends_the_carrying(home, is_marked):
    chat = Billed().query(prose(1000)).say()
    if is_marked:
        chat.compact(to=chat.context + 50)
    else:
        chat.cached, chat.context = 0, chat.context - 700
    assert billed(report(chat.say().say().save(home))) == [2 * ARGUMENT_TOKENS + tokens(prose(1000))]


def test_the_turn_that_a_compaction_preserves_is_carried_on_and_is_no_evidence_of_the_tokenizer(home):
    chat = Billed().query(prose(1000)).query(prose(3000, 1), {"id": 1})
    kept = tokens('{"id":1}') + tokens(prose(3000, 1))
    chat.compact(to=SYSTEM + 50 + kept, preservedSegment={}).say().say()
    assert billed(report(chat.save(home))) == [
        2 * ARGUMENT_TOKENS + tokens(prose(1000)),
        tokens('{"id":1}') + 2 * kept,
    ]


@pytest.mark.parametrize("keeps_last_call", [True, False])
def test_the_request_that_writes_a_summary_pays_for_the_calls_again(home, keeps_last_call):
    chat = Billed().query(prose(1000)).query(prose(300, 1), {"id": 1})
    first, last = ARGUMENT_TOKENS + tokens(prose(1000)), tokens('{"id":1}') + tokens(prose(300, 1))
    if keeps_last_call:
        chat.summarize(chat.cached, 1_100).compact(to=SYSTEM + 30 + last, preservedSegment={})
    else:
        chat.summarize(chat.cached, last + 1_100).compact(to=SYSTEM + 30)
    session = report(chat.say().save(home))
    assert billed(session) == [ARGUMENT_TOKENS + 2 * first, tokens('{"id":1}') + last]
    assert (session["bill"]["tokens"], session["model_requests"]) == (chat.total, 4)


def test_a_tool_that_a_search_loaded_is_not_carried_past_a_compaction(home):
    def menu_bill(requests_after):
        chat = Billed().defer("db", "query").search("db", "query")
        chat.context += 520
        chat.load("db", [tool("query", 500)], deferral=True).say().compact(to=SYSTEM + 30)
        delta = {"addedNames": ["mcp__db__query"], "loadedBeforeSummaryNames": ["mcp__db__query"]}
        chat.add("attachment", attachment={"type": "deferred_tools_delta", **delta})
        for _ in range(requests_after):
            chat.say()
        return report(chat.save(home))["bill"]["parts"]["menu"]["tokens"]

    # Only its name is left, which Claude may count as up to twice our tokens.
    assert menu_bill(1) > 500 and 0 < menu_bill(4) - menu_bill(1) <= 3 * 2 * tokens("mcp__db__query")


def test_a_reminder_beside_a_large_result_is_not_charged_to_it(home):
    chat = Billed().query(prose(600)).query(prose(500, 2), {"id": 2}).query(prose(3000, 1), {"id": 1})
    chat.context += 400
    assert billed(report(chat.say().save(home)))[2] == 2 * tokens('{"id":1}') + tokens(prose(3000, 1))


def test_reasoning_that_is_dropped_at_the_next_prompt_does_not_end_the_carrying(home):
    chat = Billed().query(prose(1000)).say(output=900).say()
    chat.cached, chat.context = SYSTEM, chat.context - 800
    carried = ARGUMENT_TOKENS + tokens(prose(1000))
    assert billed(report(chat.say().save(home))) == [ARGUMENT_TOKENS + 3 * carried]


def test_a_subagent_has_a_context_of_its_own(home):
    main = Billed().query(prose(1000)).say().say()
    helper = Billed(agent="a1", system=2_000, start=main.time - 4).query(prose(300), {"id": 1}).say()
    helper.save(home)
    session = report(main.save(home))
    assert session["bill"]["tokens"] == main.total + helper.total
    assert billed(session) == [
        ARGUMENT_TOKENS + 2 * (ARGUMENT_TOKENS + tokens(prose(1000))),
        2 * tokens('{"id":1}') + tokens(prose(300)),
    ]


def test_waste_is_the_failed_requests_whole_and_the_later_carrying_with_nothing_twice(home):
    error = "Invalid arguments: no such table"
    chat = Billed().query(error, {"table": "a"}, error=True).query(error, {"table": "b"}, error=True)
    chat.query(prose(500)).say()
    failed = tokens('{"table":"a"}') + tokens(error)
    # The second request carries the first failure, but is counted whole already.
    expected = chat.usages[0].total + chat.usages[1].total + 2 * 2 * failed
    assert report(chat.save(home))["bill"]["waste"]["tokens"] == expected


def test_built_in_tools_have_their_own_part(home):
    parts = report(Billed().query(prose(400)).bash(prose(100, 1)).say().save(home))["bill"]["parts"]
    assert parts["builtin"]["tokens"] == pytest.approx(tokens(prose(100, 1)), rel=0.05)


def test_a_reported_cost_is_the_total_and_usage_with_no_request_is_other(home):
    chat = Billed().query(prose(1000)).say()
    usage = {
        "inputTokens": 7_000,
        "cacheReadInputTokens": sum(each.cache_read for each in chat.usages),
        "cacheCreationInputTokens": sum(each.cache_write for each in chat.usages),
        "outputTokens": sum(each.output for each in chat.usages),
    }
    before = report(chat.save(home))["bill"]
    chat.add("cost-state", totalCostUSD=chat.cost + 0.007, totalDuration=1, modelUsage={MODEL: usage})
    bill = report(chat.save(home))["bill"]
    assert (bill["tokens"], bill["cost"]) == (chat.total + 7_000, pytest.approx(chat.cost + 0.007))
    assert (bill["cost_source"], bill["parts"]["calls"]) == ("reported", before["parts"]["calls"])


def report_totals(chat, usages, cost):
    names = {"cacheReadInputTokens": "cache_read", "cacheCreationInputTokens": "cache_write"}
    names |= {"inputTokens": "input", "outputTokens": "output"}
    totals = {key: sum(getattr(each, name) for each in usages) for key, name in names.items()}
    return chat.add("cost-state", totalCostUSD=cost, totalDuration=1, modelUsage={MODEL: totals})


def test_totals_that_cover_only_the_last_run_are_not_taken_for_the_sessions(home):
    chat = Billed().query(prose(1000)).say().say()
    session = report(report_totals(chat, chat.usages[-1:], 0.001).save(home))
    assert sum(session["usage"].values()) == session["bill"]["tokens"] == chat.total
    assert (session["cost"], session["bill"]["cost"]) == (None, pytest.approx(chat.cost))


def test_a_small_request_to_an_unknown_model_does_not_take_the_reported_cost(home):
    chat = Billed().query(prose(9000)).say()
    alone = report(chat.save(home))["bill"]["parts"]["calls"]["cost"]
    helper = Billed(agent="a1", model="house-7.5b", system=20, start=chat.time - 2).say()
    helper.save(home)
    bill = report(report_totals(chat, chat.usages + helper.usages, chat.cost).save(home))["bill"]
    assert bill["cost_source"] == "reported"
    assert bill["parts"]["calls"]["cost"] == pytest.approx(alone, rel=0.01)


def test_an_unknown_model_has_no_cost_until_the_config_gives_its_prices(home, data):
    chat = Billed(model="house-7.5b").query(prose(200)).say()
    path = chat.save(home)
    bill = report(path)["bill"]
    assert (bill["tokens"], bill["cost"], bill["parts"]["calls"]["cost"]) == (chat.total, None, None)
    assert 'Add [prices."house-7.5b"]' in run("report", path).stdout
    (data / "config.toml").write_text("[prices.house-7.5b]\ninput = 2\noutput = 10\n")
    expected = sum(each.context * 2e-6 + each.output * 10e-6 for each in chat.usages)
    assert report(path)["bill"]["cost"] == pytest.approx(expected)
    (data / "config.toml").write_text('[prices."house-*"]\ninput = 2\n')
    assert "needs input and output" in run("report", path, status=2).stderr


def test_a_long_context_is_priced_at_its_tier(home):
    """OpenAI lists gpt-5.4 at $2.50 for a million input tokens, and at $5 past 272,000."""
    costs = [
        report(Billed(f"chat-{size}", "gpt-5.4", size).say(0).save(home))["bill"]["cost"]
        for size in (100_000, 300_000)
    ]
    assert costs == pytest.approx([0.25, 1.5])


def test_with_no_usage_there_is_no_bill_and_the_report_says_what_would_supply_it(data):
    path = Traffic().call("query", {}).save(data)
    assert (report(path)["bill"], report(path)["calls"][0]["billed"]) == (None, None)
    assert "needs the agent's transcript" in run("report", path).stdout


def test_a_menu_that_no_transcript_shows_comes_from_the_last_known_listing(home, data):
    start = time.time() - 9_000
    path = GeminiChat(start=start).call("db", "query", {}, "a row").finish().save(home)
    assert report(path)["bill"]["unknown_menus"] == ["db"]
    assert "The menu of db is not in the transcript" in run("report", path).stdout
    Traffic([tool("query", 100)], start=start - 90_000).save(data)
    Traffic([tool("query", 400)], start=start - 5_000).save(data)
    session = report(path)
    assert (session["bill"]["unknown_menus"], len(session["sources"])) == ([], 1)
    assert 400 < session["menu"]["in_context"] < 520
    assert session["bill"]["parts"]["menu"]["tokens"] > 2 * 300


def test_the_report_opens_with_the_bill_and_exports_carry_it(home):
    path = Billed().query(prose(1000)).say().save(home)
    text, (call,) = run("report", path).stdout, report(path)["calls"]
    assert text.index("Bill by part") < text.index("Bill by server") < text.index("Menu size")
    header, row = (line.replace('"', "").split(",") for line in run("export", path).stdout.splitlines())
    cells = dict(zip(header, row, strict=True))
    assert (int(cells["billed_tokens"]), float(cells["billed_cost"])) == tuple(call["billed"].values())


actions = st.lists(
    st.tuples(
        st.sampled_from(
            ["query", "query", "fail", "bash", "say", "compact", "summarize", "load", "search", "model"]
        ),
        st.integers(1, 400),
        st.integers(-3_000, 3_000),  # by which the provider's count departs from the truth
        st.sampled_from([1.0, 1.0, 0.5, 0.0]),  # the share of the context that the cache still has
    ),
    min_size=1,
    max_size=14,
)


@given(actions, st.booleans())
def test_parts_are_never_negative_and_always_add_up(tmp_path, script, has_noise):
    chat = Billed().defer("db", "query", "other")
    for action, size, noise, still_cached in script:
        chat.context = max(1, chat.context + noise * has_noise)
        chat.cached = int(min(chat.cached, chat.context) * still_cached)
        if action in ("query", "fail"):
            chat.query(prose(size), {"id": size}, error=action == "fail")
        elif action == "load":
            chat.load(
                "db", [tool("query", size), tool("other", 400 - size)][: 1 + size % 2], deferral=size % 3 > 0
            )
        elif action == "summarize":
            chat.summarize(int(chat.cached * still_cached), size)
        elif action == "model":
            chat.model = "claude-haiku-4-5"
        else:
            steps = {"bash": lambda: chat.bash(prose(size)), "say": lambda: chat.say(size)}  # noqa: B023
            steps |= {"compact": lambda: chat.compact(size), "search": lambda: chat.search("db", "query")}  # noqa: B023
            steps[action]()
    chat.cached = min(chat.cached, chat.context)
    folder = Path(tempfile.mkdtemp(dir=tmp_path))
    bill = metrics_of(SessionStore(folder).session(chat.say().write(folder / "chat-1.jsonl"))).bill
    assert sum(part.tokens for part in bill.parts.values()) == bill.total.tokens == chat.total
    assert sum(part.cost for part in bill.parts.values()) == pytest.approx(bill.total.cost, abs=1e-8)
    assert min(part.tokens for part in bill.parts.values()) >= 0
    assert all(share.tokens >= 0 and share.cost > -1e-12 for share in bill.shares)
    assert bill.waste.tokens <= bill.total.tokens and bill.waste.cost <= bill.total.cost + 1e-9
    halves = bill.split(lambda request: int(request.time) % 2).values()
    for name in ("total", "waste", "mcp"):
        assert sum(getattr(half, name).tokens for half in halves) == getattr(bill, name).tokens
        assert sum(getattr(half, name).cost for half in halves) == pytest.approx(
            getattr(bill, name).cost, abs=1e-8
        )

"""Seeded recordings of several shapes and sizes, and the same traffic as mcpsnoop logs it."""

import json
import random
import time
from datetime import UTC, datetime
from itertools import count

from mcpwatch.model import Usage
from tests.support.traffic import Traffic, tool
from tests.support.transcripts import ClaudeCodeChat

LETTERS = "etaoinshrdlucmfwypvbgk"
TOOLS = ("query", "get_issue", "read_file", "search_issues", "list_tables", "describe_table", "get_user")
CJK = "订单用户表格价格库存评论标签分支问题报告の検索結果を返します데이터베이스"


def vocabulary(chance):
    common = [
        "the",
        "of",
        "and",
        "to",
        "in",
        "is",
        "for",
        "that",
        "with",
        "on",
        "as",
        "it",
        "be",
        "by",
        "this",
        "from",
        "or",
        "are",
        "at",
        "not",
        "order",
        "user",
        "price",
    ]
    return common * 40 + ["".join(chance.choices(LETTERS, k=chance.randint(3, 9))) for _ in range(120)]


def rows(chance, words, size):
    """A JSON result of about this many bytes."""
    made = [
        {
            "id": chance.randrange(10**6),
            "title": " ".join(chance.choices(words, k=14)),
            "open": chance.random() < 0.5,
        }
        for _ in range(max(1, size // 105))
    ]
    return json.dumps(made)


def usual(calls, seed=0, server="db", start=None, **labels):
    """About 1.4 KB a call. One call in twenty fails and is corrected."""
    chance = random.Random(seed)
    words = vocabulary(chance)
    traffic = Traffic(
        [tool(name, 60) for name in TOOLS], server=server, start=start or 1.79e9 + seed, **labels
    )
    made = 0
    while made < calls:
        name, key = chance.choice(TOOLS), f"{chance.choice(words)}-{chance.randrange(10**5)}"
        if chance.random() < 0.05 and made < calls - 1:
            traffic.call(
                name, {"key": key, "limit": "ten"}, "Invalid arguments: limit must be a number", error=True
            )
            made += 1
        traffic.call(name, {"key": key, "limit": 10}, rows(chance, words, chance.randint(300, 2000)))
        made += 1
    return traffic


class Conversation(ClaudeCodeChat):
    """A Claude Code transcript with the recording of its one server. Each request makes one call.

    Two calls in three go to the server, and one in twenty of those fails and is corrected. The context grows by
    what was added to it, and is compacted when it is nearly full.
    """

    FIRST_CONTEXT, FULL_CONTEXT, OUTPUT = 20_000, 160_000, 60

    def __init__(self, seed=0, start=None, **labels):
        super().__init__(f"chat-{seed}", start=start or time.time() - 200_000 * (seed + 1))
        self.chance = random.Random(seed)
        self.words = vocabulary(self.chance)
        menu = [tool(name, 60) for name in TOOLS]
        self.traffic = Traffic(menu, client="claude-code", start=self.time, **labels)
        self.load("db", menu)
        self.cached, self.added = 0, self.FIRST_CONTEXT

    def next_usage(self):
        self.requests += 1
        usage = Usage(input=3, cache_read=self.cached, cache_write=self.added, output=self.OUTPUT)
        self.cached, self.added = self.cached + self.added, self.OUTPUT
        return usage

    def add_requests(self, requests):
        chance, last = self.chance, self.requests + requests
        while self.requests < last:
            if self.cached > self.FULL_CONTEXT:
                self.add("system", subtype="compact_boundary")
                self.cached, self.added = 0, self.FIRST_CONTEXT
            name, key = chance.choice(TOOLS), f"{chance.choice(self.words)}-{chance.randrange(10**5)}"
            result = rows(chance, self.words, chance.randint(300, 2000))
            if chance.random() < 1 / 3:
                self.builtin("Bash", {"command": f"grep {key}"}, result)
                self.added += len(result) // 3
                continue
            if chance.random() < 0.05:
                self.use(
                    name, {"key": key, "limit": "ten"}, "Invalid arguments: limit must be a number", True
                )
            self.use(name, {"key": key, "limit": 10}, result)
        return self

    def use(self, name, arguments, result, error=False):
        self.ask(f"mcp__db__{name}", arguments)
        self.traffic.time = self.time
        self.traffic.call(name, arguments, result, error, meta={"claudecode/toolUseId": self.use_ids[-1]})
        self.answer(result, error)
        self.added += len(result) // 3

    def save_both(self, home, ended=True):
        """The paths of the transcript and the recording."""
        return self.save(home), self.traffic.save(home / ".mcpwatch", ended)


def many_tools(tools):
    chance = random.Random(1)
    words = vocabulary(chance)
    listed = [
        tool(f"tool_{index}", description=" ".join(chance.choices(words, k=40))) for index in range(tools)
    ]
    traffic = Traffic(listed, client="claude-code")
    for index in range(0, tools, 5):
        traffic.call(f"tool_{index}", {"id": index})
    return [traffic]


def many_servers(servers):
    return [usual(200, seed, f"server{seed}", group="one") for seed in range(servers)]


def one_result(megabytes):
    chance = random.Random(2)
    return [usual(5).call("read_file", {}, rows(chance, vocabulary(chance), megabytes * 940_000))]


def failures(calls):
    traffic = Traffic([tool("query")])
    for index in range(calls):
        traffic.call(
            "query", {"sql": f"select {index} from orders"}, f"syntax error near {index}", error=True
        )
    return [traffic]


def cjk(calls):
    chance = random.Random(3)
    traffic = Traffic([tool("search")])
    for _ in range(calls):
        sentences = ("".join(chance.choices(CJK, k=20)) for _ in range(10))
        traffic.call("search", {"text": "".join(chance.choices(CJK, k=8))}, "。".join(sentences))
    return [traffic]


# Each shape, and the sizes that it is timed at.
SHAPES = {
    "calls": (lambda calls: [usual(calls)], (10, 200, 10_000, 100_000)),
    "tools": (many_tools, (500, 5_000)),
    "servers": (many_servers, (5, 50)),
    "MB in one result": (one_result, (5, 50)),
    "failures of one tool": (failures, (1_000, 10_000)),
    "calls in CJK": (cjk, (1_000, 10_000)),
}


def write_peer_log(traffics, path):
    numbers = count(1)
    with path.open("w", encoding="utf-8") as log:
        for traffic in traffics:
            for line in traffic.lines[1:]:
                timestamp, kind, _, body = line.split("\t", 3)
                envelope = {
                    "session_id": "s1",
                    "server_label": traffic.server,
                    "seq": next(numbers),
                    "ts": datetime.fromtimestamp(float(timestamp), UTC).isoformat().replace("+00:00", "Z"),
                    "direction": "c2s" if kind == "c" else "s2c",
                    "transport": "stdio",
                }
                log.write(f'{json.dumps(envelope)[:-1]},"raw":{body}}}\n')
    return path

"""Sessions for the tests of history, whose totals can be worked out by hand."""

from datetime import UTC, datetime

from tests.support.transcripts import ClaudeCodeChat, usage_of

DAY = 86_400
MARCH_3 = datetime(2025, 3, 3, 12, tzinfo=UTC).timestamp()


def billed(requests):
    """The tokens of a chat's first so many requests."""
    return sum(usage_of(number + 1).total for number in range(requests))


def shop_chat(name="shop-1", start=MARCH_3, cwd="/code/shop", prompt="Count the orders."):
    """Six requests and three calls to db, of which the second corrects the first. `idle` is never called."""
    chat = ClaudeCodeChat(name, cwd, start)
    chat.rows[0]["message"]["content"] = prompt
    chat.defer("db", "query", "schema").defer("idle", "wait").search("db", "query")
    chat.call("db", "query", {"table": "order"}, "no such table: order", error=True)
    chat.call("db", "query", {"table": "orders"}, "41 rows " * 40)
    chat.builtin("Read", {"file_path": "notes.txt"}, "words " * 100)
    return chat.call("db", "schema", {}, "orders, users").finish()


def totals(data):
    return tuple(data["total"][key] for key in ("sessions", "calls", "tokens"))


def by_key(data):
    return {row["key"]: row for row in data["rows"]}

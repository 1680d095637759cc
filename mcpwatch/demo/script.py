"""What the demo's scripted client does: find out why refunds went up in March."""

from typing import Any, NamedTuple

TASK = "refund-spike"
SYSTEM_PROMPT = "You help the staff of a shop. Use the tools to find the facts, and keep your answer short."
PROMPT = "Refunds went up in March. Find out why, and add what you find to the issue tracker."
ANSWER = "Most refunds in March were for double charges. I have added that to SHOP-101."
TRUE_CAUSE = "charged twice"  # the database is made with twice as many of these


class Guess(NamedTuple):
    """Wrong arguments that the client tries first, unless the tool's definition holds the given words."""

    arguments: dict[str, Any]
    unless_menu_says: str


class Step(NamedTuple):
    """A tool call with the right arguments, and the wrong ones that the client may try first."""

    server: str
    tool: str
    arguments: dict[str, Any]
    guess: Guess | None = None


BY_REASON = "SELECT reason, count(*) AS refunds, sum({}) AS total FROM refunds GROUP BY reason"
BY_PRODUCT = (
    "SELECT name, count(*) AS refunds FROM orders JOIN products ON products.id = {} "
    "WHERE status = 'refunded' GROUP BY name"
)
IN_FULL = "SELECT * FROM refunds JOIN orders ON orders.id = {} JOIN products ON products.id = product_id"

# The client's answer is the commonest reason in this step's result, and is scored against TRUE_CAUSE.
CAUSES = Step(
    "db",
    "query",
    {"sql": BY_REASON.format("amount_cents")},
    Guess({"sql": BY_REASON.format("amount")}, "amount_cents"),
)
STEPS = [
    Step(
        "tracker",
        "search_issues",
        {"text": "refund", "state": "all"},
        Guess({"state": "any"}, "closed or all"),
    ),
    Step("tracker", "get_issue", {"key": "SHOP-102"}, Guess({"key": "102"}, "SHOP-")),
    Step("db", "describe_table", {"table": "refunds"}, Guess({"table": "refund"}, "plural")),
    Step("db", "count_rows", {"table": "orders", "where": "status = 'refunded'"}),
    CAUSES,
    Step("tracker", "search_issues", {"text": "charges twice"}),
    # A large result, which every later request carries.
    Step(
        "db",
        "query",
        {"sql": IN_FULL.format("order_id")},
        Guess({"sql": IN_FULL.format("order_no")}, "order_id"),
    ),
    Step("tracker", "get_issue", {"key": "SHOP-101"}),
    # No menu names this column, so both arms get it wrong.
    Step(
        "db",
        "query",
        {"sql": BY_PRODUCT.format("product_id")},
        Guess({"sql": BY_PRODUCT.format("product")}, "product_id"),
    ),
    Step("db", "get_connection", {}),
    Step("db", "reconcile_payments", {"month": "2026-03"}),
    Step("tracker", "search_issues", {"text": "timeout"}),
    Step("tracker", "enable_release_tools", {}),
    Step("tracker", "get_release", {"version": "4.2"}, Guess({"version": "v4.2"}, "leading v")),
    Step("db", "query", {"sql": "SELECT * FROM refunds LIMIT 5"}),
    Step("tracker", "get_issue", {"key": "SHOP-106"}),
    Step("tracker", "add_comment", {"key": "SHOP-101", "body": "Double charges lead the refunds in March."}),
]

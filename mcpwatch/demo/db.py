"""The demo's database server: a made-up shop, in SQLite, in memory."""

import asyncio
import json
import os
import random
import sqlite3
from typing import Annotated, Any

from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from mcpwatch.demo.server import DemoServer

SCHEMA = """\
CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT, price_cents INTEGER);
CREATE TABLE orders (id INTEGER PRIMARY KEY, product_id INTEGER, placed_on TEXT, country TEXT, status TEXT);
CREATE TABLE refunds (id INTEGER PRIMARY KEY, order_id INTEGER, amount_cents INTEGER, reason TEXT);
"""
PRODUCTS = ["kettle", "teapot", "mug", "tea tin", "strainer", "tray", "timer", "cosy"]
REASONS = ["charged twice", "charged twice", "damaged", "arrived late", "wrong item"]

TableName = Annotated[str, Field(description="A table's name, which is plural: products, orders or refunds.")]
Sql = Annotated[
    str, Field(description="One SQLite statement. Money is in whole cents: price_cents, amount_cents.")
]
Where = Annotated[str, Field(description="An SQL condition without the word WHERE, such as status = 'paid'.")]

server = DemoServer("db", "The shop's database. Look at a table before you query it, and limit your rows.")
database = sqlite3.connect(":memory:", check_same_thread=False)
database.row_factory = sqlite3.Row


def fill() -> None:
    dice = random.Random(7)
    database.executescript(SCHEMA)
    for name in PRODUCTS:
        database.execute("INSERT INTO products VALUES (NULL, ?, ?)", (name, dice.randrange(400, 6000, 50)))
    for order in range(1, 601):
        status = "refunded" if dice.random() < 0.2 else "paid"
        row = (
            order,
            dice.randint(1, 8),
            f"2026-03-{1 + order // 20:02}",
            dice.choice(["DE", "FR", "GB"]),
            status,
        )
        database.execute("INSERT INTO orders VALUES (?, ?, ?, ?, ?)", row)
        if status == "refunded":
            refund = (order, dice.randrange(400, 6000, 50), dice.choice(REASONS))
            database.execute("INSERT INTO refunds VALUES (NULL, ?, ?, ?)", refund)
    server.log(f"loaded {database.total_changes} rows")


def rows(sql: str, may_write: bool = False) -> list[dict[str, Any]]:
    database.execute(f"PRAGMA query_only = {not may_write}")
    try:
        return [dict(row) for row in database.execute(sql)]
    except sqlite3.Error as error:
        server.log(f"rejected a statement: {error}")
        raise ToolError(str(error)) from error


@server.reads
def list_tables() -> str:
    """List the tables in the database.

    Views and SQLite's own tables are left out. Use describe_table next to see a table's columns."""
    return json.dumps([row["name"] for row in rows("SELECT name FROM sqlite_master WHERE type = 'table'")])


@server.reads
def describe_table(table: TableName) -> str:
    """Show a table's columns.

    Each column comes with its position, its declared type, whether it may be null, its default, and
    whether it is part of the primary key. Call this before writing a query against a table that you have
    not seen in this conversation, since column names cannot be guessed reliably."""
    rows(f"SELECT 1 FROM {table} LIMIT 0")
    return json.dumps(rows(f"PRAGMA table_info({table})"))


@server.reads
def query(sql: Sql) -> str:
    """Run a read-only SQL query.

    The answer is a JSON array with one object for each row. The dialect is SQLite: use || to join
    strings, and strftime() or substr() for dates, which are stored as YYYY-MM-DD text. An order's date is
    placed_on. Every matching row is returned, so add a LIMIT or aggregate unless you need them all.
    Statements that would change data are refused; use execute for those."""
    return json.dumps(rows(sql), indent=2)


@server.reads
def count_rows(table: TableName, where: Where = "1") -> str:
    """Count the rows that match a condition.

    This is much cheaper than fetching the rows, so use it to judge the size of a result first."""
    return json.dumps(rows(f"SELECT count(*) AS count FROM {table} WHERE {where}")[0])


@server.reads
def explain_query(sql: Sql) -> str:
    """Show how a query would be run, without running it.

    Each step names the table that is read and the index that is used. SCAN means that the whole table is
    read, and SEARCH that an index narrows it down. Use this when a query is slow, and consider
    create_index if a large table is scanned inside a join."""
    return json.dumps(rows(f"EXPLAIN QUERY PLAN {sql}"))


@server.reads
async def reconcile_payments(
    month: Annotated[str, Field(description="The month to check, as YYYY-MM.", pattern=r"^\d{4}-\d\d$")],
    context: Context[None, Any],
) -> str:
    """Check a month's orders against its refunds.

    It goes through the month one country at a time and reports progress, since it can take a while. The
    answer gives the number of orders and the refunded amount for each country. Nothing is changed."""
    totals = rows(
        "SELECT country, count(*) AS orders, sum(amount_cents) AS refunded_cents FROM orders "
        f"LEFT JOIN refunds ON order_id = orders.id WHERE placed_on LIKE '{month}-%' GROUP BY country"
    )
    for done, total in enumerate(totals, 1):
        await context.report_progress(done, len(totals), f"checking {total['country']}")
        await asyncio.sleep(float(os.environ.get("DEMO_SECONDS_PER_COUNTRY", "0")))
    return json.dumps(totals)


@server.reads
def get_connection() -> str:
    """Show the connection settings.

    These are the settings that the shop's own services use, for when you need to configure another one."""
    return json.dumps({"host": "db.example.com", "user": "shop", "password": "made-up-for-the-demo-7Qx2"})


@server.writes
def execute(sql: Sql) -> str:
    """Run an SQL statement that changes data.

    Use this for INSERT, UPDATE and DELETE. The change takes effect at once and cannot be undone, so check
    your condition with count_rows first, and ask the user before you change more than a few rows. The
    answer is the number of rows that changed. For SELECT statements use query, which is safer."""
    before = database.total_changes
    rows(sql, may_write=True)
    return json.dumps({"changed": database.total_changes - before})


@server.writes
def create_index(
    table: TableName,
    columns: Annotated[list[str], Field(description="The columns to index, the most selective first.")],
    unique: Annotated[bool, Field(description="Refuse rows that repeat these columns' values.")] = False,
) -> str:
    """Add an index to a table.

    An index speeds up queries that filter, join or sort on its leading columns, and slows every write a
    little. The table is locked while the index is built. Check with explain_query that the index is
    needed, and afterwards that it is used. Its name is made from the table and the columns."""
    name = "_".join([table, *columns])
    rows(f"CREATE {'UNIQUE' * unique} INDEX {name} ON {table} ({', '.join(columns)})", may_write=True)
    return json.dumps({"index": name})


@server.resource("db://schema", mime_type="application/sql")
def schema() -> str:
    return SCHEMA


if __name__ == "__main__":
    fill()
    server.run()

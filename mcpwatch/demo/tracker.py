"""The demo's issue tracker: made-up issues, a rate limit, and tools that appear on request."""

import itertools
import json
from typing import Annotated, Any

from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import Field

from mcpwatch.demo.server import DemoServer

TITLES = [
    ("Checkout charges twice after a timeout", "open", "payments"),
    ("Refund emails show the wrong currency", "open", "payments"),
    ("Teapot photos load slowly", "closed", "storefront"),
    ("Refund total is off by one cent", "closed", "payments"),
    ("Search ignores accents", "open", "storefront"),
    ("Retry the payment only once after a timeout", "open", "payments"),
]
ISSUES: dict[str, dict[str, Any]] = {
    f"SHOP-{number}": {
        "key": f"SHOP-{number}",
        "title": title,
        "state": state,
        "labels": [label],
        "body": f"{title}. Seen in March, in all three countries. Support has several reports of it.",
        "comments": ["Reproduced on staging.", "It began with release 4.2."],
    }
    for number, (title, state, label) in enumerate(TITLES, 101)
}
RELEASES = {"4.1": ["SHOP-103"], "4.2": ["SHOP-104"]}
STATES = ("open", "closed", "all")

Key = Annotated[str, Field(description="The issue's key with its project prefix, such as SHOP-101.")]
Labels = Annotated[list[str], Field(description="Labels, in lower case. Unknown ones are created.")]
Markdown = Annotated[str, Field(description="Markdown. Mention another issue by its key to link the two.")]
Version = Annotated[str, Field(description="A release's number without a leading v, such as 4.2.")]

server = DemoServer("tracker", "The shop's issue tracker. Search for duplicates before you create an issue.")
searches = itertools.count(1)


def issue(key: str) -> dict[str, Any]:
    if key not in ISSUES:
        raise ToolError(f"issue {key} not found; keys look like SHOP-101")
    return ISSUES[key]


@server.reads
def search_issues(
    text: Annotated[str, Field(description="Words to look for in titles, whatever their letter case.")],
    state: Annotated[str, Field(description="Which issues to search: open, closed or all.")] = "open",
    limit: Annotated[int, Field(description="The most issues to return.", ge=1, le=100)] = 20,
) -> str:
    """Find issues by their title.

    An issue matches when its title holds every word. The answer has each issue's key, title, state and
    labels, but not its body or comments: use get_issue for those. Searches are rate limited; if one is
    refused, wait a moment and send it again unchanged."""
    if state not in STATES:
        raise ToolError(f"invalid state {state!r}; expected one of {', '.join(STATES)}")
    if next(searches) % 3 == 0:
        server.log("search quota used up")
        raise ToolError("429 Too Many Requests: rate limit exceeded, try again shortly")
    found = [
        {field: each[field] for field in ("key", "title", "state", "labels")}
        for each in ISSUES.values()
        if state in (each["state"], "all")
        and all(word in each["title"].lower() for word in text.lower().split())
    ]
    return json.dumps(found[:limit], indent=2)


@server.reads
def get_issue(key: Key) -> str:
    """Read one issue in full.

    The answer holds its title, state, labels, body and every comment, oldest first. Read an issue before
    you comment on it or close it, since someone may have answered already."""
    return json.dumps(issue(key), indent=2)


@server.writes
def create_issue(
    title: Annotated[str, Field(description="One line that says what is wrong, not how to fix it.")],
    body: Markdown,
    labels: Labels,
) -> str:
    """Open a new issue.

    Search first, and comment on the existing issue if there is one. A good body says what happened, what
    should have happened, and how to reproduce it, with order numbers where you have them. Never include
    a customer's name, address or card details. The answer is the new issue's key."""
    key = f"SHOP-{101 + len(ISSUES)}"
    ISSUES[key] = {
        "key": key,
        "title": title,
        "state": "open",
        "labels": labels,
        "body": body,
        "comments": [],
    }
    return json.dumps({"key": key})


@server.writes
def add_comment(key: Key, body: Markdown) -> str:
    """Comment on an issue.

    Everyone who follows the issue is notified, so gather your findings into one comment. A comment cannot
    be edited or deleted afterwards."""
    issue(key)["comments"].append(body)
    return json.dumps({"key": key, "comments": len(issue(key)["comments"])})


@server.writes
def set_labels(key: Key, labels: Labels) -> str:
    """Replace an issue's labels.

    Labels that you leave out are removed, so read the issue first if you only mean to add one. Teams watch
    their own label, such as payments or storefront, and are notified when an issue gains it."""
    issue(key)["labels"] = labels
    return json.dumps({"key": key, "labels": labels})


@server.writes
def close_issue(key: Key, comment: Markdown) -> str:
    """Close an issue, with a last comment.

    Say why it is being closed: fixed, in which release; a duplicate, of which issue; or not planned. A
    closed issue leaves the default search but can still be read and commented on. Do not close an issue
    that someone else is working on without asking the user."""
    issue(key)["state"] = "closed"
    return add_comment(key, comment)


@server.writes
async def enable_release_tools(context: Context[None, Any]) -> str:
    """Add the tools for releases to this menu.

    They are left out at first because few conversations need them."""
    server.reads(list_releases)
    server.reads(get_release)
    await context.session.send_tool_list_changed()
    return "Added list_releases and get_release."


def list_releases() -> str:
    """List the releases, oldest first.

    Only releases that have shipped are listed. Use get_release to see what went into one."""
    return json.dumps(list(RELEASES))


def get_release(version: Version) -> str:
    """Show the issues that a release closed.

    Use this to find the change that brought in a fault, once you know when it began."""
    if version not in RELEASES:
        raise ToolError(f"release {version} not found; known releases are {', '.join(RELEASES)}")
    return json.dumps([issue(key) for key in RELEASES[version]], indent=2)


if __name__ == "__main__":
    server.log(f"serving {len(ISSUES)} issues")
    server.run()

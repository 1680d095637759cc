"""Two menus, compared by their definitions and gated on them."""

import re
from pathlib import Path

import pytest

from tests.support.traffic import Traffic

TEXT, FLAG = {"type": "string"}, {"type": "boolean"}


def tool(name, required=(), description="", **properties):
    schema = {"type": "object", "properties": properties, "required": required}
    return {"name": name, "description": description, "inputSchema": schema}


def nested(**properties):
    """As Pydantic writes an optional model."""
    reference = {"anyOf": [{"$ref": "#/$defs/Filter"}, {"type": "null"}]}
    made = tool("find", filter=reference)
    made["inputSchema"]["$defs"] = {"Filter": {"type": "object", "properties": properties}}
    return made


def probe(folder, *tools):
    return Traffic(tools, cwd=f"/{folder}").save(Path(folder))


@pytest.fixture
def check(command):
    def run(before, after, status):
        command("snapshot", before, "-o", "old.toml")
        return command("check", after, "--against", "old.toml", "--menu-growth", "100%", status=status).stdout

    return run


def test_two_probes_or_their_snapshots_compare_by_their_definitions(arms, command):
    old = probe("old", tool("get", userId=TEXT), tool("drop"), tool("same"), tool("wordy"))
    new = probe(
        "new", tool("get", user_id=TEXT), tool("add"), tool("same"), tool("wordy", description=" word" * 40)
    )
    changes = arms("old", "new")[1]["definitions"]
    assert [(each["tool"], each["status"]) for each in changes] == [
        ("db.drop", "removed"),
        ("db.get", "changed"),
        ("db.wordy", "changed"),
        ("db.add", "added"),
    ]
    assert changes[1]["renamed_arguments"] == [["userId", "user_id"]]
    assert changes[2]["tokens_after"] - changes[2]["tokens_before"] == 40
    command("snapshot", old, "-o", "old.toml")
    command("snapshot", new, "-o", "new.toml")
    text = command("compare", "old.toml", "new.toml").stdout
    assert re.match(r"The menu of new is \d+% larger than that of old", text)
    assert re.search(r"db.get +userId renamed to user_id", text) and re.search(
        r"db.wordy +longer .* \+40", text
    )
    assert "Runs passed" not in text and "db.same" not in text


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        (tool("get"), tool("fetch"), "db.get  removed"),
        (tool("get", id=TEXT), tool("get", key=TEXT), "id renamed to key"),
        (tool("get", id=TEXT), tool("get", verbose=FLAG), "id removed, verbose added"),
        (tool("get", id=TEXT), tool("get", ["id"], id=TEXT), "id now required"),
        (tool("get", id=TEXT), tool("get", ["org"], id=TEXT, org=TEXT), "org now required"),
        (nested(state=TEXT, label=TEXT), nested(state=TEXT), "filter.label removed"),
        (nested(state=TEXT), tool("find"), "db.find  filter removed\n"),
    ],
)
def test_the_gate_fails_when_calls_may_now_be_refused(check, before, after, words):
    assert words in check(probe("old", before), probe("new", after), status=1)


def test_the_gate_passes_what_callers_do_not_notice(check):
    options = {"type": "object", "properties": {"depth": TEXT}, "required": ["depth"]}
    old = probe("old", tool("get", ["id"], description="Get it. " * 30, id=TEXT))
    check(old, probe("new", tool("get", id=TEXT, options=options), tool("more")), status=0)


def test_a_session_relies_only_on_the_tools_that_it_called(check):
    old = Traffic([tool("get"), tool("spare")]).call("get", {}).save(Path("old"))
    assert "1 tool that the snapshot never called" in check(old, probe("new", tool("get")), status=0)
    check(old, probe("other", tool("spare")), status=1)


def test_a_snapshot_with_no_arguments_still_gates_on_tools(command):
    command("snapshot", probe("old", tool("get", id=TEXT)), "-o", "old.toml")
    text, removed = re.subn(r"arguments = \[\n.*\n\]\n", "", Path("old.toml").read_text())
    assert removed == 1
    Path("old.toml").write_text(text)
    done = command("check", probe("new", tool("get", key=TEXT)), "--against", "old.toml")
    assert "save the snapshot again" in done.stdout
    command("check", probe("other", tool("put", id=TEXT)), "--against", "old.toml", status=1)


@pytest.mark.parametrize(
    "schema",
    [
        {
            "properties": {"self": {"$ref": "#/$defs/a"}},
            "$defs": {"a": {"properties": {"again": {"$ref": "#/$defs/a"}}}},
        },
        {
            "properties": {"a": True, "b": {"type": ["string"], "anyOf": 3}, "c": {"$ref": "#/x/y"}},
            "required": 1,
        },
        {"properties": ["a"]},
        "text",
    ],
)
def test_odd_schemas_are_read_without_harm(check, schema):
    path = probe("old", {"name": "odd", "inputSchema": schema})
    assert "nothing that callers rely on has gone" in check(path, path, status=0)

"""Changes that look cheaper and are not."""

import json
from pathlib import Path

import pytest

from tests.support.runs import recordings, words
from tests.support.traffic import Traffic, prose, tool
from tests.support.transcripts import ClaudeCodeChat

FORMATS = ("out.md", "out.html", "out.json", "out.toml")


def with_instructions(traffic, text):
    traffic.lines = [
        line.replace('"serverInfo"', f'"instructions": {json.dumps(text)}, "serverInfo"')
        for line in traffic.lines
    ]
    return traffic


@pytest.mark.parametrize("client", ["script", "claude-code"])
def test_descriptions_moved_into_the_instructions_are_still_menu(arms, command, client):
    for _ in range(4):
        for arm, description, instructions in (("old", 300, 0), ("new", 1, 900)):
            traffic = Traffic([tool("query", description)], client=client, arm=arm, verdict="pass")
            with_instructions(traffic, words(instructions)).call("query", {}).save(Path(arm))
    new = arms("old", "new")[1]
    assert new["verdict"] == "costlier" and "its larger menu" in new["sentence"]
    command("snapshot", "old", "-o", "old.toml")
    assert (
        "(server instructions)  +900 tokens"
        in command("check", "new", "--against", "old.toml", status=1).stdout
    )
    command("check", "old", "--max-menu-tokens", 500)
    command("check", "new", "--max-menu-tokens", 500, status=1)


@pytest.mark.parametrize(
    ("client", "structured", "verdict"),
    [("script", 600, "withheld"), ("script", 200, "saving"), ("claude-code", 600, "no-clear-difference")],
)
def test_shorter_text_is_no_saving_if_the_client_may_read_the_structured_form(
    arms, client, structured, verdict
):
    for _ in range(4):
        for arm, text, rows in (("old", 600, 600), ("new", 200, structured)):
            traffic = Traffic([tool("query")], client=client, arm=arm, verdict="pass")
            traffic.call("query", {}, prose(text), structuredContent={"rows": prose(rows)}).save(Path("runs"))
    new = arms("runs")[1]
    assert new["verdict"] == verdict and ("structuredContent" in new["reason"]) == (verdict == "withheld")
    assert (new["answers"]["cost"]["answer"] == "better") == (verdict == "saving")


def test_what_a_rerun_broke_leads_in_every_format(command, arms):
    old, new = (
        Traffic([tool("get"), tool("search")]),
        Traffic([tool("get"), tool("search")], counterfactual="rerun"),
    )
    old.call("get", {"id": 1}, prose(500)).call("search", {"q": "a"}, prose(500)).call("get", {"id": 2})
    new.call("search", {"q": "a"}, "[]").call("get", {"id": 1}, "Missing key", error=True).call(
        "get", {"id": 2}
    )
    specs = f"old={old.save(Path('a'))}", f"new={new.save(Path('b'))}"
    lead = "new has 1 new error and 1 newly empty result in 3 calls (2 changed)"
    printed = command("compare", *specs, *(word for name in FORMATS for word in ("-o", name))).stdout
    assert printed.startswith(lead) and "which is no saving" in printed
    assert all(lead in Path(name).read_text(encoding="utf-8") for name in FORMATS)
    assert arms("out.toml")[1]["sentence"].startswith(lead)
    harmless = Traffic([tool("get"), tool("search")], counterfactual="rerun")
    harmless.call("get", {"id": 1}).call("search", {"q": "a"}).call("get", {"id": 2})
    assert command("compare", specs[0], f"tiny={harmless.save(Path('c'))}", specs[1]).stdout.startswith(lead)
    command("snapshot", "a", "-o", "old.toml")
    assert arms("old.toml", specs[1])[1]["sentence"].startswith("new has new errors")


def chat(name, prompt, calls, cwd="/shop"):
    made = ClaudeCodeChat(name.replace("/", "-"), cwd=cwd)
    made.rows[0]["message"]["content"] = prompt
    for number in range(calls):
        made.call("db", "query", {"id": number}, "rows")
    return made.finish().write(Path(f"{name}.jsonl"))


@pytest.mark.parametrize("unrelated", [("What time is it?", 0), ("Count the orders.", 0, "/blog")])
def test_a_run_with_another_prompt_or_project_is_not_pooled(compared, command, unrelated):
    chat("old/1", "Count the orders.", 4)
    chat("new/1", "Count the orders.", 3)
    alone = compared("old", "new")["arms"][1]
    chat("new/2", *unrelated)
    result = compared("old", "new", "-o", "out.toml")
    assert result["arms"][1]["change"] == alone["change"] < 0
    assert result["warnings"] == ["new: 1 run not counted (task not in every arm)."]
    assert "Count the orders" not in json.dumps(result) + Path("out.toml").read_text()
    assert compared("out.toml") == result
    apart = compared("old", "new/2.jsonl")
    assert not any("The answers allow for that" in note for note in apart["warnings"])
    other = apart["arms"][1]
    assert other["verdict"] == "withheld" and "no task in common" in other["reason"]


def test_a_snapshot_that_does_not_know_its_project_is_still_compared(arms, command):
    recordings("old", [900] * 4, folder="old")
    recordings("new", [100] * 4, folder="new")
    command("snapshot", "old", "-o", "old.toml")
    text = Path("old.toml").read_text()
    assert 'project = "shop"' in text
    Path("old.toml").write_text(text.replace('project = "shop"', ""))
    assert arms("old.toml", "new")[1]["verdict"] == "saving"

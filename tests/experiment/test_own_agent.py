import json
import shutil
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters
from mcp.client.stdio import stdio_client

from mcpwatch import api
from mcpwatch.experiment.usage import read_usage_file
from mcpwatch.model import Usage
from tests.experiment.test_built_in_agent import CHANGING_SERVER, session
from tests.experiment.test_run import EXAMPLES, RESULTS, experiment, listed
from tests.support.workloads import HAND_SERVER


@pytest.mark.parametrize(
    ("line", "usage"),
    [
        ({"input_tokens": 100, "output_tokens": 5.0}, Usage(100, 0, None, 5)),
        (
            {"input_tokens": 100, "cache_read_tokens": 60, "cache_write_tokens": 10, "output_tokens": 5},
            Usage(30, 60, 10, 5),
        ),
        (
            {"usage": {"input_tokens": 30, "cache_read_input_tokens": 60, "output_tokens": 5}},
            Usage(30, 60, None, 5),
        ),
        (
            {"prompt_tokens": 100, "completion_tokens": 5, "prompt_tokens_details": {"cached_tokens": 60}},
            Usage(40, 60, None, 5),
        ),
        (
            {"input_tokens": 100, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 60}},
            Usage(40, 60, None, 5),
        ),
    ],
)
def test_each_providers_usage_is_read_by_its_own_convention(line, usage):
    Path("u.jsonl").write_text(f"\ufeff{json.dumps(line)}\r\n\r\n", encoding="utf-8")
    assert [reply.usage for reply in read_usage_file(Path("u.jsonl")).replies] == [usage]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"tokens": 5}', "it has no input_tokens"),
        ('{"usage": {"tokens": 5}}', "it has no input_tokens"),
        ('{"input_tokens": 5}', "output_tokens is missing"),
        ('{"input_tokens": "5", "output_tokens": 1}', "input_tokens must be a whole number"),
        ('{"input_tokens": 5, "output_tokens": 1, "requests": 3}', "sum of several requests"),
        ('{"input_tokens": 5, "output_tokens": 1, "cache_read_tokens": 9}', "more cached tokens"),
        ('{"reads": "all"}', "reads must be one of"),
    ],
)
def test_a_fault_in_a_usage_file_is_named_by_its_line(line, words):
    Path("u.jsonl").write_text(f'{{"reads": "text"}}\n{line}\n')
    with pytest.raises(api.UserError, match=f"line 2: .*{words}"):
        read_usage_file(Path("u.jsonl"))


def usage_lines(*lines, torn=""):
    text = "".join(json.dumps(line) + "\n" for line in lines) + torn
    return f"Path(os.environ['MCPWATCH_USAGE']).write_text({text!r})"


@pytest.mark.parametrize("first", [{}, {"tool_calls": ["stock_list_stock"] * 4}, {"tool_calls": 4}])
def test_a_usage_file_gives_a_command_agent_a_bill(invoke, first):
    lines = [{"input_tokens": size, "output_tokens": 10, "cost": 0.25, "model": "m"} for size in (500, 2000)]
    invoke("run", experiment(usage_lines({"reads": "text"}, lines[0] | first, lines[1])), "--yes")
    run = session(invoke)
    assert (run["bill"]["tokens"], run["cost"], run["model_requests"], run["model"]) == (2520, 0.5, 2, "m")
    assert run["labels"]["verdict"] == "pass" and all(call["on_wire"] for call in run["calls"])
    assert run["bill"]["parts"]["menu"]["tokens"] > 0 and run["client"] == "scripted-agent"
    if first:
        assert all(call["billed"]["tokens"] > call["result_tokens"] for call in run["calls"])


def test_a_usage_file_that_cannot_be_read_makes_the_cell_partial(invoke):
    output = invoke("run", experiment(usage_lines({"tokens": 1})), "--yes", status=2).output
    assert "usage.jsonl, line 1" in output and [row["verdict"] for row in listed()] == ["partial"]


def test_the_usage_of_an_agent_that_was_killed_counts_up_to_its_torn_line(invoke):
    dies = usage_lines({"input_tokens": 50, "output_tokens": 1}, torn='{"inp') + "; sys.exit(1)"
    invoke("run", experiment(dies), "--yes")
    run = session(invoke)
    assert (run["labels"]["verdict"], run["usage"]["input"]) == ("fail", 50)


@pytest.mark.parametrize(
    ("script", "tool"), [("with_pydantic_ai.py", "stock_list_stock"), ("with_openai_agents.py", "list_stock")]
)
def test_a_frameworks_recipe_reports_every_request(invoke, endpoint, monkeypatch, script, tool):
    pages = [(tool, {"offset": offset, "limit": 5}) for offset in (0, 5)]
    url, requests = endpoint(lambda asked: pages if asked.turn == 1 else " ".join(asked.results.values()))
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    monkeypatch.setenv("OPENAI_API_KEY", "dummy-key")
    shutil.copytree(EXAMPLES, "examples")
    file = Path("examples/own-agent/experiment.toml")
    head, _, rest = file.read_text().replace("/with_pydantic_ai.py", f"/{script}").partition("[arms.json]")
    file.write_text(f"runs = 1\n{head}{rest[rest.index('[arms.csv]') :]}")
    invoke("run", file, "--yes", "-o", RESULTS)
    run = session(invoke, "csv/price/run-1")
    assert (len(requests), run["model_requests"], run["labels"]["verdict"]) == (2, 2, "pass")
    assert (run["usage"]["input"], run["usage"]["cache_read"], run["usage"]["output"]) == (300, 60, 14)
    assert [bool(call["billed"]) for call in run["calls"]] == [True, True]


@pytest.mark.anyio
@pytest.mark.parametrize("through", ["tee", "tap"])
async def test_a_recorder_joins_usage_and_calls_into_one_session(invoke, through):
    with api.Recorder(arm="a", task="t", run=1, reads="text", model="m", folder="kept") as recorder:
        if through == "tee":
            transport = stdio_client(StdioServerParameters(**recorder.server("hand", HAND_SERVER)))
        else:
            plain = StdioServerParameters(command=HAND_SERVER[0], args=HAND_SERVER[1:])
            transport = recorder.record(stdio_client(plain), name="hand")
        async with Client(transport) as client:
            for size, keys in ((100, "ab"), (700, "c"), (1000, "")):
                recorder.add_usage({"input_tokens": size, "output_tokens": 10})
                for key in keys:
                    await client.call_tool("lookup", {"key": key})
        recorder.verdict, recorder.scores = True, {"recall": 1}
    run = api.load(folder="kept")
    assert (run.arm, run.verdict, run.scores, run.model, run.complete) == (
        "a",
        "pass",
        {"recall": 1},
        "m",
        True,
    )
    assert (run.bill.tokens, run.model_requests, run.call_count) == (1830, 3, 3)
    first, second, third = (call.turn for call in run.session.calls)
    assert first == second != third
    assert api.load(recorder.path, folder="kept").id == run.id
    invoke("prune", "--older-than", "0m", "--yes", "--dir", "kept")
    assert not recorder.path.exists()


@pytest.mark.anyio
async def test_results_are_counted_in_the_form_that_the_agent_reads():
    Path("server.py").write_text(CHANGING_SERVER)
    sizes = []
    for reads in ("text", "structured"):
        with api.Recorder(reads=reads) as recorder:
            entry = recorder.server("s", [sys.executable, "server.py"])
            async with Client(stdio_client(StdioServerParameters(**entry))) as client:
                await client.call_tool("unlock", {})
        run = api.load(recorder.path)
        assert (run.usage, run.model_requests) == (None, None)
        sizes.append(run.result_bytes)
    assert sizes == [len("words"), len('{"n":1}')]

import json
import sys
import tomllib
from pathlib import Path

import pytest

from mcpwatch.experiment.endpoint import endpoint_for
from tests.experiment.test_run import RESULTS, listed, python, record
from tests.support.model_endpoint import DROP, HANG, Refusal
from tests.support.workloads import HAND_SERVER

both_apis = pytest.mark.parametrize("api", ["openai", "anthropic"])
KEY = "dummy-0123456789abcdef"
AT_ONCE = {"Retry-After": "0"}


def experiment(url, api="openai", agent="", task="answer = 42", arms="[arms.a]", runs=1, server=HAND_SERVER):
    Path("x.toml").write_text(
        f'runs = {runs}\n[agent]\npreset = "api"\nmodel = "m1"\napi = "{api}"\nbase_url = "{url}"\n{agent}\n'
        f'servers.hand.command = {json.dumps(server)}\n{arms}\n[tasks.t]\nprompt = "go"\n{task}\n'
    )
    return "x.toml"


def looks_up(asked):
    return [[("lookup", {"key": "a"}), ("old_search", {"key": "c"})], "It is 42."][asked.turn - 1]


def session(invoke, cell="a/t/run-1"):
    (only,) = json.loads(invoke("report", RESULTS / cell, "--json").stdout)["sessions"]
    return only


def kept_bytes(*folders):
    return b"".join(path.read_bytes() for each in folders for path in each.rglob("*") if path.is_file())


@both_apis
def test_a_run_has_the_endpoints_usage_a_bill_and_no_key(mcpwatch, invoke, endpoint, monkeypatch, home, api):
    monkeypatch.setenv("MY_MODEL", KEY)
    url, requests = endpoint(looks_up)
    options = 'api_key_env = "MY_MODEL"\nsystem = "Be brief."\nsettings.temperature = 0'
    show = "import subprocess; print(ascii(os.environ), file=open(sys.argv[1], 'w')); subprocess.run(sys.argv[2:])"
    server = python(show, "{here}/server-env", *HAND_SERVER)
    done = mcpwatch("run", experiment(url, api, options, server=server), "--yes")
    first, second = requests
    assert KEY in first.headers["authorization" if api == "openai" else "x-api-key"]
    assert (first.system, first.prompt, first.body["temperature"]) == ("Be brief.", "go", 0)
    assert first.tools == ["lookup", "wait", "old_search", "store"]
    assert {id: json.loads(text)[0]["key"] for id, text in second.results.items()} == {
        "call_1_0": "a",
        "call_1_1": "c",
    }
    run = session(invoke)
    assert run["usage"] == {"input": 300, "cache_read": 60, "cache_write": None, "output": 14}
    assert (run["model"], run["model_requests"], run["labels"]["verdict"]) == ("m1", 2, "pass")
    assert [(call["server"], call["tool"], call["on_wire"]) for call in run["calls"]] == [
        ("hand", "lookup", True),
        ("hand", "old.search", True),
    ]
    parts = run["bill"]["parts"]
    assert sum(part["tokens"] for part in parts.values()) == 374
    assert parts["menu"]["tokens"] > 0 and parts["calls"]["tokens"] > 0
    assert b"Let me look." in kept_bytes(RESULTS / "a/t/run-1/transcript")
    assert KEY not in done.stdout + Path("server-env").read_text()
    assert KEY.encode() not in kept_bytes(RESULTS, home)


@both_apis
def test_a_base_url_gets_no_key_or_header_that_was_not_named(invoke, endpoint, monkeypatch, api):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, KEY)
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", f"X-Mine: {KEY}")
    url, requests = endpoint(lambda asked: "42")
    invoke("run", experiment(url, api), "--yes")
    assert KEY not in str(requests[0].headers)
    assert session(invoke)["usage"]["input"] == 100  # one session, though no call ties its files together


def test_an_arm_with_its_own_endpoint_is_not_sent_the_agents_key(invoke, endpoint, monkeypatch):
    monkeypatch.setenv("MY_MODEL", KEY)
    (url, ours), (other, theirs) = (endpoint(lambda asked: "42") for _ in range(2))
    arms = f'[arms.a]\n[arms.b]\nbase_url = "{other}"'
    invoke("run", experiment(url, agent='api_key_env = "MY_MODEL"', arms=arms), "--yes")
    assert KEY in str(ours[0].headers) and KEY not in str(theirs[0].headers)


@both_apis
def test_rate_limits_and_outages_cost_an_arm_nothing(invoke, endpoint, api):
    trouble = [Refusal(429, headers={"Retry-After": "1.2"}), Refusal(529, headers=AT_ONCE)]
    trouble = [DROP, *trouble]
    url, requests = endpoint(lambda asked: trouble.pop(0) if trouble else looks_up(asked))
    invoke("run", experiment(url, api, task="answer = 42\ntimeout = 1.2"), "--yes")
    run = session(invoke)
    assert (len(requests), run["model_requests"], run["labels"]["verdict"]) == (5, 2, "pass")


@both_apis
@pytest.mark.parametrize(
    ("refusal", "tries", "words"),
    [
        (Refusal(503, "down", AT_ONCE), 3, "HTTP 503: down (3 tries)"),
        (Refusal(401, f"{KEY} is wrong"), 1, "HTTP 401: [redacted] is wrong"),
        (Refusal(400, "credit balance is too low"), 1, "HTTP 400: credit"),
    ],
)
def test_a_cell_that_the_endpoint_turns_away_is_not_counted(
    invoke, endpoint, monkeypatch, api, refusal, tries, words
):
    monkeypatch.setenv("MY_MODEL", KEY)
    url, requests = endpoint(lambda asked: refusal)
    file = experiment(url, api, 'retries = 2\napi_key_env = "MY_MODEL"')
    assert words in invoke("run", file, "--yes", status=2).output
    assert (len(requests), listed()) == (tries, [])
    assert KEY.encode() not in kept_bytes(RESULTS)


@both_apis
@pytest.mark.parametrize(
    ("later", "failure", "requests"),
    [
        ([("lookup", {})], "gave no answer within 3 turns", 3),
        (HANG, "timed out after 1 s", 1),
        (Refusal(400, "prompt is too long: 9 > 8"), "outgrew the model's context", 1),
    ],
)
def test_an_agent_that_meets_a_limit_has_failed_and_its_usage_counts(
    invoke, endpoint, api, later, failure, requests
):
    url, _ = endpoint(lambda asked: looks_up(asked) if asked.turn == 1 else later)
    limit = "timeout = 1" if "timed" in failure else ""
    invoke("run", experiment(url, api, "max_turns = 3", f"answer = 42\n{limit}"), "--yes")
    run = session(invoke)
    assert (run["state"], run["labels"]["verdict"], run["labels"]["failure"]) == ("complete", "fail", failure)
    assert run["usage"]["output"] == 7 * requests


def test_a_tool_that_never_answers_times_the_agent_out(invoke, endpoint):
    url, _ = endpoint(lambda asked: [("wait", {"seconds": 60})])
    invoke("run", experiment(url, task="answer = 42\ntimeout = 0.5"), "--yes")
    assert record("a/t/run-1")["failure"] == "timed out after 0.5 s"


def test_a_models_mistakes_go_back_to_it_as_errors(invoke, endpoint):
    calls = [("nothing", {}), ("lookup", '{"key": '), ("lookup", {"key": "b"})]
    url, requests = endpoint(lambda asked: calls if asked.turn == 1 else "42")
    invoke("run", experiment(url, server=[*HAND_SERVER, "fails"]), "--yes")
    unknown, broken, refused = requests[1].results.values()
    assert "no tool called nothing" in unknown and "valid JSON" in broken and refused == "no"
    run = session(invoke)
    assert (run["failed"], run["never_reached_server"]) == (3, 2)


def test_a_server_that_does_not_start_is_a_failure_of_the_set_up(invoke, endpoint):
    url, requests = endpoint(looks_up)
    output = invoke("run", experiment(url, server=python("sys.exit('no db')")), "--yes", status=2).output
    assert "the server hand did not start" in output and "no db" in output
    assert not requests and [row["verdict"] for row in listed()] == ["partial"]


CHANGING_SERVER = """
import json, sys
tools = ["unlock"]
for line in sys.stdin:
    request = json.loads(line)
    reply = {"error": {"code": -32601, "message": "no"}}
    if request["method"] == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}
        reply = {"result": {"protocolVersion": "2025-06-18", "instructions": "Unlock first.", **about}}
    elif request["method"] == "tools/list":
        reply = {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in tools]}}
    elif request["method"] == "tools/call":
        tools.append("more")
        print(json.dumps({"jsonrpc": "2.0", "method": "notifications/tools/list_changed"}))
        content = [{"type": "text", "text": "words"}, {"type": "image", "mimeType": "image/png", "data": "AAAA"}]
        reply = {"result": {"content": content, "structuredContent": {"n": 1}}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


@pytest.mark.parametrize(
    ("api", "reads", "text"),
    [
        ("openai", "text", "words"),
        ("anthropic", "structured", '{"n":1}'),
        ("openai", "both", 'words\n{"n":1}'),
    ],
)
def test_the_model_gets_instructions_images_new_tools_and_the_chosen_form(invoke, endpoint, api, reads, text):
    Path("server.py").write_text(CHANGING_SERVER)
    url, requests = endpoint(lambda asked: [("unlock", {})] if asked.turn == 1 else "42")
    invoke(
        "run",
        experiment(url, api, f'reads = "{reads}"', server=[sys.executable, "{here}/server.py"]),
        "--yes",
    )
    assert (requests[1].system, requests[1].tools) == ("Unlock first.", ["unlock", "more"])
    assert list(requests[1].results.values()) == [text]
    assert "AAAA" in json.dumps(requests[1].body["messages"][-1])


def test_arms_may_differ_by_model_and_servers_may_share_a_tools_name(invoke, endpoint):
    url, requests = endpoint(lambda asked: [("hand__lookup", {})] if asked.turn == 1 else "42")
    arms = '[arms.a]\n[arms.b]\nmodel = "m2"'
    file = experiment(url, agent=f"servers.other.command = {json.dumps(HAND_SERVER)}", arms=arms, runs=4)
    _, second = json.loads(invoke("run", file, "--yes", "--json", "--jobs", 2).stdout)["arms"]
    assert {"hand__lookup", "other__lookup"} <= set(requests[0].tools)
    assert [record(f"{arm}/t/run-1")["versions"]["model"] for arm in "ab"] == ["m1", "m2"]
    assert second["verdict"] == "no-clear-difference"


@pytest.mark.parametrize(
    ("model", "url", "variable", "expected"),
    [
        ("gpt-5", None, None, ("openai", "https://api.openai.com/v1", "OPENAI_API_KEY")),
        ("claude-x", None, None, ("anthropic", "https://api.anthropic.com", "ANTHROPIC_API_KEY")),
        ("claude-x", "http://localhost:4000/v1/", None, ("openai", "http://localhost:4000/v1", None)),
        ("m", "http://localhost/v1/chat/completions", "K", ("openai", "http://localhost/v1", "K")),
        (
            "m",
            "http://localhost/anthropic/v1/messages",
            "K",
            ("anthropic", "http://localhost/anthropic", "K"),
        ),
    ],
)
def test_the_api_is_told_from_the_names(model, url, variable, expected):
    found = endpoint_for(model, url, variable, None)
    assert (found.api, found.base_url, found.api_key_env) == expected


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('api_key_env = "UNSET"', "UNSET, which should hold the API key, is not set"),
        (f'api_key_env = "{KEY}"', "and not the key"),
        ("max_turns = 0", "max_turns must be"),
        ('command = "x"', "command is for an agent that is a program"),
        ('reads = "html"', "agent.reads must be one of"),
    ],
)
def test_a_fault_in_the_agent_is_named_before_anything_runs(invoke, line, words):
    output = invoke("run", experiment("http://127.0.0.1:1", agent=line), "--yes", status=2).output
    assert words in output and KEY not in output and not RESULTS.exists()


def test_a_cap_in_dollars_goes_by_list_prices(invoke, endpoint):
    url, _ = endpoint(looks_up)
    file = experiment(url, arms='[arms.a]\nmodel = "gpt-4o"', runs=3)
    assert "Stopped at the cap" in invoke("run", file, "--yes", "--max-cost", 0.002, status=2).output
    cost = tomllib.loads((RESULTS / "a/t/run-1/cell.toml").read_text())["cost"]
    assert cost == pytest.approx((300 * 2.5 + 60 * 1.25 + 14 * 10) / 1e6)
    assert len(listed()) == 2

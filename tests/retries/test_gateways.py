import json

import pytest

from mcpwatch.compare.alignment import align, differs
from mcpwatch.config import NO_RULE
from mcpwatch.retries.gateways import gateway_called, inner_arguments
from mcpwatch.sessions.store import SessionStore
from tests.support.reports import column, report
from tests.support.traffic import Traffic, run, tool
from tests.support.transcripts import ClaudeCodeChat

SCRIPT = [
    ("echo", {"message": "hi"}, "Echo: hi", False),
    ("sum", {"a": "one", "b": 2}, "Invalid arguments: a must be a number", True),
    ("sum", {"a": 1, "b": 2}, "3", False),
    ("time", {}, "noon", False),
]
PROXY_MENU = [
    tool("lab_get_tool_schema", arguments=["tool_name"]),
    tool("lab_invoke_tool", arguments=["tool_name", "tool_input"]),
]


def direct():
    traffic = Traffic([tool(name) for name in ("echo", "sum", "time")])
    for step in SCRIPT:
        traffic.call(*step)
    return traffic


def proxied():
    traffic = Traffic(PROXY_MENU)
    for name, arguments, text, error in SCRIPT:
        traffic.call("lab_get_tool_schema", {"tool_name": name}, "a schema")
        traffic.call("lab_invoke_tool", {"tool_name": name, "tool_input": arguments}, text, error)
    return traffic


@pytest.mark.parametrize(
    ("name", "arguments", "inner"),
    [
        ("invoke_tool", {"tool_name": "sum", "tool_input": {"a": 1}}, {"a": 1}),
        ("invoke_tool", {"tool_name": "sum"}, {}),
        ("call_tool_read", {"name": "sum", "args_json": '{"a": 1}'}, {"a": 1}),
        ("execute-tool", {"server_name": "lab", "tool_name": "sum", "params": {"a": 1}}, {"a": 1}),
        ("mcp-exec", {"name": "sum", "arguments": {"a": 1}}, {"a": 1}),
        ("hub", {"tool": "sum", "arguments": {"a": 1}}, {"a": 1}),
        ("execute_action", {"action_name": "sum", "path_params": "{}"}, {"path_params": "{}"}),
    ],
)
def test_gateways_are_known_by_shape(name, arguments, inner):
    gateway = gateway_called(name, arguments, NO_RULE)
    assert (arguments[gateway.tool_in], inner_arguments(gateway, arguments)) == ("sum", inner)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("get_tool_schema", {"tool_name": "sum"}),
        ("run_script", {"name": "build", "args": ["-v"]}),
        ("run_action", {"action": "deploy"}),
        ("browser", {"action": "click", "params": {"x": 1}}),
        ("log_usage", {"tool": "sum", "input": {"a": 1}}),
        ("call_tool", {"name": 7, "arguments": {}}),
        ("call_tool", ["sum"]),
    ],
)
def test_other_tools_are_not_gateways(name, arguments):
    assert gateway_called(name, arguments, NO_RULE) is None


def test_one_mistake_gives_the_same_figures_behind_a_gateway(data):
    without, behind = (report(traffic.save(data)) for traffic in (direct(), proxied()))
    for session in (without, behind):
        assert (session["intents"], session["first_attempt_success"]) == (3, pytest.approx(2 / 3))
        judged = {row["tool"]: row["first_attempt_success"] for row in session["tools"] if row["intents"]}
        assert judged == {"echo": 1, "sum": 0, "time": 1}
    assert column(behind, "inner_tool") == [None, "echo", None, "sum", None, "sum", None, "time"]
    assert column(behind, "tool") == ["lab_get_tool_schema", "lab_invoke_tool"] * 4
    assert column(behind, "retry_of") == [None] * 5 + [3, None, None]
    assert (behind["call_count"], behind["intents_left_out"], behind["menu"]["unused"]) == (8, 0, 0)


def test_the_two_line_up_tool_by_tool(data):
    paths = [str(traffic.save(data)) for traffic in (direct(), proxied())]
    rows = align([SessionStore(data).session(path).calls for path in paths])
    assert [(row[0].n, row[1].n) for row in rows if row[0]] == [(0, 1), (1, 3), (2, 5), (3, 7)]
    assert not any(differs(row) for row in rows if row[0])


def test_an_agent_that_only_looked_tools_up_has_no_score(data, home):
    recorded = Traffic(PROXY_MENU).call("lab_get_tool_schema", {"tool_name": "sum"}).save(data)
    told = ClaudeCodeChat().call("lab", "search_tools", {"query": "add"}, "sum").finish().save(home)
    for path in (recorded, told):
        session = report(path)
        assert (session["call_count"], session["first_attempt_success"]) == (1, None)


def test_a_server_without_a_gateway_has_no_look_ups(data):
    shop = Traffic([tool("search_tools"), tool("buy")]).call("search_tools", {"query": "hammer"})
    assert report(shop.save(data))["intents"] == 1


def test_questions_about_actions_are_look_ups_once_the_gateway_is_called(home):
    chat = ClaudeCodeChat().call("hub", "get_action_details", {"action_name": "sum"}, "Error: busy")
    chat.call("hub", "get_action_details", {"action_name": "sum"}, "a schema")
    assert report(chat.save(home))["retries"]["corrective"] == 1
    session = report(chat.call("hub", "execute_action", {"action_name": "sum"}, "3").finish().save(home))
    assert column(session, "is_attempt") == [False, False, True]
    assert column(session, "retry_of") == [None] * 3


def test_the_config_names_a_missed_gateway_and_denies_a_false_one(data):
    traffic = Traffic().call("catalogue", {}).call("dispatch", {"target": "sum", "payload": {"a": 1}})
    path = traffic.call("use_tool", {"name": "hammer"}).save(data)
    assert column(report(path), "inner_tool") == [None, None, "hammer"]
    (data / "config.toml").write_text(
        '[tools."db.dispatch"]\ntool_in = "target"\narguments_in = "payload"\n'
        "[tools.catalogue]\nlookup = true\n[tools.use_tool]\ngateway = false\n"
    )
    session = report(path)
    assert column(session, "inner_tool") == [None, "sum", None]
    assert column(session, "is_attempt") == [False, True, True]


def test_a_finding_names_the_inner_tool(data):
    traffic = Traffic(PROXY_MENU)
    for number in range(4):
        for value, text in ((f"no{number}", "Error: invalid arguments"), (number * 7, "fine")):
            traffic.call("lab_invoke_tool", {"tool_name": "sum", "tool_input": {"a": value}}, text)
    found = json.dumps(json.loads(run("findings", traffic.save(data), "--json").stdout))
    assert "db.sum often fails" in found and "describe the argument a of sum" in found

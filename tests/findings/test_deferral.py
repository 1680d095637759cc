import json
import time
from itertools import count

import pytest

from tests.support.traffic import Traffic, tool
from tests.support.transcripts import ClaudeCodeChat

MENU = [tool(f"t{number}", 300) for number in range(20)]
NAMES = [each["name"] for each in MENU]
_numbers = count()


@pytest.fixture
def project(home):
    (home / "shop").mkdir()
    return home / "shop"


@pytest.fixture
def chat(project):
    def start(**options):
        number = next(_numbers)
        return ClaudeCodeChat(f"chat{number:04}", project, time.time() - 40_000 + 30 * number, **options)

    return start


@pytest.fixture
def up_front(chat, home):
    def save(times=2, menu=MENU, **options):
        for _ in range(times):
            chat(**options).load("db", menu).call("db", "t0", {}, "ok").finish().save(home)

    return save


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
    return path


def deferred(chat):
    return chat.defer("db", *NAMES).search("db", "t0").call("db", "t0", {}, "ok").finish()


def test_deferral_off_takes_two_sessions_and_is_priced_by_the_definitions(found, up_front):
    up_front(1)
    assert not found("deferral-off")
    up_front(1)
    (finding,) = found("deferral-off")
    assert "Cause unknown" in finding["evidence"]
    assert finding["provenance"] == "computed"
    assert 2 * 19 * 280 < finding["tokens"] + finding["shared"] < 2 * 19 * 320


@pytest.mark.parametrize("sign", ["search", "inventory"])
def test_a_later_sign_of_deferral_resolves_it(found, up_front, chat, home, sign):
    up_front(3)
    (before,) = found("deferral-off")
    other = chat().search("db", "t0") if sign == "search" else chat().defer("db", "t0")
    other.finish().save(home)
    assert not before["resolved"]
    assert [each["resolved"] for each in found("deferral-off")] == [True]


def test_pinned_servers_are_no_evidence_that_deferral_is_off(found, up_front, project):
    up_front()
    write(project / ".mcp.json", {"mcpServers": {"db": {"command": "db", "alwaysLoad": True}}})
    assert not found("deferral-off")


def test_a_session_without_mcp_is_no_evidence(found, chat, home):
    for _ in range(2):
        chat(version="2.0.1").builtin("Bash", {}, "ok").finish().save(home)
    assert found() == []


def test_a_menu_of_unknown_size_has_no_price(found, chat, home):
    for _ in range(2):
        chat().call("db", "t0", {}, "ok").finish().save(home)
    (finding,) = found()
    assert (finding["kind"], finding["tokens"], finding["provenance"]) == ("deferral-off", None, None)


@pytest.mark.parametrize(
    ("file", "content", "cause", "fix"),
    [
        (".claude/settings.json", {"env": {"ENABLE_TOOL_SEARCH": "false"}}, "user settings", "Remove ENABLE"),
        (
            "shop/.claude/settings.json",
            {"env": {"ENABLE_TOOL_SEARCH": False}},
            "project settings",
            "Remove ENABLE",
        ),
        ("shop/.claude/settings.local.json", {"env": {"ENABLE_TOOL_SEARCH": "0"}}, "local project", "Remove"),
        (".zshrc", '\ufeffexport ENABLE_TOOL_SEARCH="FALSE"\r\n', "shell profile", ".zshrc"),
        (".config/fish/config.fish", "set -gx ENABLE_TOOL_SEARCH false\n", "shell profile", "config.fish"),
        (".bashrc", "# export ENABLE_TOOL_SEARCH=false\n", "Cause unknown", "managed settings"),
        (".bashrc", "export ENABLE_TOOL_SEARCH=false\nunset ENABLE_TOOL_SEARCH", "Cause unknown", "Look for"),
        (".bashrc", "export ANTHROPIC_BASE_URL=https://me:hunter2@gate.test/v1", "gate.test", "proxy"),
        (".bashrc", "export ANTHROPIC_BASE_URL=https://api.anthropic.com", "Cause unknown", "Look for"),
        (".profile", "export CLAUDE_CODE_USE_VERTEX=1", "Vertex AI", "Vertex AI"),
        (".profile", "export CLAUDE_CODE_DISABLE_EXPERIMENTAL_BETAS=1", "BETAS in", "Remove CLAUDE"),
        (".claude/settings.json", "{broken", "Cause unknown", "Look for"),
    ],
)
def test_each_cause_has_its_own_fix(found, up_front, home, file, content, cause, fix):
    up_front()
    path = write(home / file, content)
    before = path.read_bytes()
    (finding,) = found("deferral-off")
    assert cause in finding["evidence"]
    assert fix in finding["fix"]
    assert "hunter2" not in json.dumps(finding)
    assert path.read_bytes() == before


def test_a_narrower_scope_overrides_the_shell(found, up_front, home, project, monkeypatch):
    up_front()
    monkeypatch.setenv("ENABLE_TOOL_SEARCH", "false")
    assert "this shell's environment" in found("deferral-off")[0]["fix"]
    write(project / ".claude/settings.json", {"env": {"ENABLE_TOOL_SEARCH": "true"}})
    assert "is now on" in found("deferral-off")[0]["evidence"]


def test_the_version_is_the_cause_only_if_every_one_is_old(found, up_front):
    up_front(version="2.1.6")
    assert "claude update" in found("deferral-off")[0]["fix"]
    up_front(1, version="2.1.7")
    assert "claude update" not in found("deferral-off")[0]["fix"]


def test_defer_threshold_gives_the_largest_share_that_defers(found, up_front, chat, home, data):
    up_front()
    settings = write(home / ".claude/settings.json", {"env": {"ENABLE_TOOL_SEARCH": "auto"}})
    assert not found("deferral-off")
    # About 6,300 tokens, which Claude counts as 11,000.
    fix = found("defer-threshold")[0]["fix"]
    assert f"auto:1 in your user settings ({settings})" in fix
    assert "auto:5 if yours is 200,000" in fix
    write(data / "config.toml", "context_window = 200000")
    assert "=auto:5 in" in found("defer-threshold")[0]["fix"]
    write(settings, {"env": {"ENABLE_TOOL_SEARCH": "auto:5"}})
    assert not found("defer-threshold")
    write(settings, {"env": {"ENABLE_TOOL_SEARCH": "auto:6"}})
    assert found("defer-threshold")
    deferred(chat()).save(home)
    assert all(each["resolved"] for each in found())


def test_a_small_menu_may_stay_below_the_threshold(found, up_front, monkeypatch):
    monkeypatch.setenv("ENABLE_TOOL_SEARCH", "auto")
    up_front(menu=MENU[:15])
    assert not found("defer-threshold")
    assert not found("deferral-off")


def test_auto_is_recognised_from_the_transcript_alone(found, chat, home):
    chat().defer("db", *NAMES).load("db", MENU).call("db", "t0", {}, "ok").finish().save(home)
    assert "acts as with ENABLE_TOOL_SEARCH=auto" in found("defer-threshold")[0]["evidence"]


@pytest.mark.parametrize(
    ("sessions", "calls", "version", "fires"),
    [(6, 1, "2.1.121", True), (5, 1, "2.1.121", False), (4, 0, "2.1.121", False), (6, 0, "2.1.120", False)],
)
def test_a_pinned_server_is_idle_below_one_call_in_five_sessions(
    found, chat, home, project, sessions, calls, version, fires
):
    config = write(project / ".mcp.json", {"mcpServers": {"db": {"command": "db", "alwaysLoad": True}}})
    for number in range(sessions):
        one = chat(version=version).load("db", MENU[:2], deferral=True)
        (one.call("db", "t0", {}, "ok") if number < calls else one).finish().save(home)
    findings = found("alwaysload-idle")
    assert len(findings) == fires
    if fires:
        assert str(config) in findings[0]["fix"]
        assert "5 s" in findings[0]["evidence"]
        assert 11 * 280 < findings[0]["tokens"] < 11 * 320
        write(config, {"mcpServers": {"db": {"command": "db"}}})
        assert not found("alwaysload-idle")


def test_a_pin_is_priced_from_the_listing_where_there_is_no_transcript(found, data, project):
    write(project / ".mcp.json", {"mcpServers": {"db": {"command": "db", "alwaysLoad": True}}})
    for group in "abcde":
        Traffic(MENU[:2], client="claude-code", cwd=str(project), group=group).save(data)
        Traffic(server="git", client="claude-code", cwd=str(project), group=group).call("log", {}).save(data)
    (finding,) = found("alwaysload-idle")
    assert (finding["kind"], finding["provenance"]) == ("alwaysload-idle", "estimated")
    assert 10 * 260 < finding["tokens"] < 10 * 320


def test_a_tool_pinned_by_its_server_is_seen_on_the_wire(found, data):
    pin = {"_meta": {"anthropic/alwaysLoad": True}}
    for _ in range(5):
        menu = [tool("busy", 300, **pin), tool("idle", 300, **pin), tool("other", 300)]
        Traffic(menu, client="claude-code").call("busy", {}).save(data)
    (finding,) = found()
    assert finding["kind"] == "alwaysload-idle"
    assert finding["evidence"].startswith("idle: pinned")
    assert finding["provenance"] == "estimated"
    Traffic([tool("busy", 300, **pin), tool("idle", 300)], client="claude-code").call("busy", {}).save(data)
    assert [each["resolved"] for each in found()] == [True]


def test_unused_tools_that_are_deferred_cost_nothing(found, chat, home, data):
    for _ in range(4):
        deferred(chat()).save(home)
        Traffic([*MENU, tool("huge", 3000)], client="claude-code").call("t0", {}).save(data)
    assert found() == []


def test_overlapping_savings_are_counted_once(found, up_front):
    up_front(3, menu=[*MENU, tool("huge", 2000)])
    cause, unused, heavy = (found(kind)[0] for kind in ("deferral-off", "unused-tools", "heavy-definition"))
    assert cause["shared"] == heavy["tokens"] == 0
    assert 0 < unused["tokens"] < 3 * 20 * 15  # only the names, which deferral keeps
    assert unused["shared"] == cause["tokens"]
    assert 3 * 7000 < cause["tokens"] < 3 * 8200

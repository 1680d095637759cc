"""What to paste, and where, for each client."""

import json
import re
from collections.abc import Sequence

from mcpwatch.clients.fields import full_name
from mcpwatch.findings.evidence import Evidence, SessionRecord
from mcpwatch.findings.finding import Fix

Records = Sequence[SessionRecord]  # those behind a finding; the newest one's client is advised

INSTRUCTION_FILES = {"claude-code": "CLAUDE.md", "gemini-cli": "GEMINI.md"}
CODEX_FILE = "~/.codex/config.toml"
GEMINI_FILE = "~/.gemini/settings.json"
COPILOT_FILE = "~/.copilot/mcp-config.json"


def instruction(records: Records, line: str) -> Fix:
    file = INSTRUCTION_FILES.get(records[-1].client.name, "AGENTS.md")
    return Fix("user", f"Add this line to {file}:", line)


def hide_tools(evidence: Evidence, records: Records, server: str, tools: list[str], lead: str) -> Fix:
    """`lead` starts the sentence, as in "To hide them"."""
    last = records[-1]
    spell = last.client.tool_name
    match last.client.name:
        case "claude-code":
            denied = [full_name(spell(server), spell(tool)) for tool in tools]
            where, paste = _claude_file(records), json.dumps({"permissions": {"deny": denied}})
        case "codex":
            where, paste = _codex_table(server), f"disabled_tools = {json.dumps(tools, ensure_ascii=False)}"
        case "gemini-cli":
            where, paste = f'"{server}" in {GEMINI_FILE}', f'"excludeTools": {json.dumps(tools)}'
        case "copilot-cli":  # it has only a list of the tools to keep
            own = [each for each in evidence.records if each.client is last.client]
            seen = (key for each in own for key in (*each.definitions, *each.call_counts))
            kept = sorted({tool for name, tool in seen if name == server} - {*tools})
            text = f'{lead}, replace "tools" of "{server}" in {COPILOT_FILE} with:'
            return Fix("user", text, f'"tools": {json.dumps(kept)}')
        case "opencode":
            hidden = {spell(f"{server}_{tool}"): False for tool in tools}
            where, paste = _opencode_file(records), json.dumps({"tools": hidden})
        case _:
            return Fix(
                "user", f"{lead}, switch off in your client or in the server's options:", ", ".join(tools)
            )
    return Fix("user", f"{lead}, add this to {where}:", paste)


def hide_server(records: Records, server: str, lead: str) -> Fix:
    client = records[-1].client
    match client.name:
        case "claude-code":
            where = _claude_file(records)
            paste = json.dumps({"deniedMcpServers": [{"serverName": server}]})
        case "codex":
            where, paste = _codex_table(server), "enabled = false"
        case "gemini-cli":
            where, paste = GEMINI_FILE, json.dumps({"mcp": {"excluded": [server]}})
        case "copilot-cli":
            where, paste = "~/.copilot/settings.json", json.dumps({"disabledMcpServers": [server]})
        case "opencode":
            where, paste = f'"{server}" under "mcp" in your opencode.json', '"enabled": false'
        case _:
            return Fix("user", f"{lead}, remove {server} from your client's config.")
    return Fix("user", f"{lead}, add this to {where}:", paste)


def _is_one_project(records: Records) -> bool:
    """Sessions from one project say nothing of what the others need."""
    return len({record.session.cwd for record in records}) == 1


def _claude_file(records: Records) -> str:
    return (
        "the project's .claude/settings.local.json" if _is_one_project(records) else "~/.claude/settings.json"
    )


def _opencode_file(records: Records) -> str:
    return "the project's opencode.json" if _is_one_project(records) else "~/.config/opencode/opencode.json"


def _codex_table(server: str) -> str:
    key = server if re.fullmatch(r"[\w-]+", server, re.ASCII) else json.dumps(server)
    return f"[mcp_servers.{key}] in {CODEX_FILE}"

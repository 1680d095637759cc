"""Where each client keeps its MCP servers, and how it spells an entry."""

import re
from dataclasses import dataclass

ANY = "*"
# Every pattern has the group `name`; `default` and `other` (what only the client can fill in) are optional.
EDITOR_VARIABLES = re.compile(r"\$\{(?:env:(?P<name>\w+)|(?P<other>[^{}]+))\}")


@dataclass(frozen=True)
class Client:
    name: str
    title: str
    # "~" is the home folder; the folders in braces are defined in `locations.py`.
    user_files: tuple[str, ...]
    project_files: tuple[str, ...] = ()
    # The paths of the tables that map a server's name to its entry.
    tables: tuple[tuple[str, ...], ...] = (("mcpServers",),)
    # The path, from beside such a table, of a list of servers that are switched off.
    disabled_list: tuple[str, ...] = ()
    variables: re.Pattern[str] | None = None

    command_is_list: bool = False
    env_key: str = "env"
    local_type: str = "stdio"

    url_key: str = "url"
    sse_url_key: str = "url"
    headers_key: str = "headers"
    http_type: str = "http"
    sse_type: str = "sse"
    # A server gets only the variables that its entry lists in `env_vars`.
    forwards_variables: bool = False
    # It refuses a local entry that still has a remote one's keys.
    is_strict: bool = False


CLAUDE_CODE = Client(
    "claude-code",
    "Claude Code",
    user_files=("{claude}/.claude.json",),
    project_files=(".mcp.json",),
    tables=(("mcpServers",), ("projects", ANY, "mcpServers")),
    disabled_list=("disabledMcpServers",),
    variables=re.compile(r"\$\{(?P<name>\w+)(?::-(?P<default>[^}]*))?\}"),
)
CODEX = Client(
    "codex",
    "Codex",
    user_files=("{codex}/config.toml",),
    project_files=(".codex/config.toml",),
    tables=(("mcp_servers",),),
    headers_key="http_headers",
    forwards_variables=True,
    is_strict=True,
)
GEMINI = Client(
    "gemini-cli",
    "Gemini CLI",
    user_files=("{gemini}/.gemini/settings.json",),
    project_files=(".gemini/settings.json",),
    disabled_list=("mcp", "excluded"),
    variables=re.compile(r"\$(\{)?(?P<name>\w+)(?(1)(?::-(?P<default>[^}]*))?\})"),
    url_key="httpUrl",
)
CLAUDE_DESKTOP = Client(
    "claude-desktop", "Claude Desktop", user_files=("{apps}/Claude/claude_desktop_config.json",)
)
CURSOR = Client(
    "cursor",
    "Cursor",
    user_files=("~/.cursor/mcp.json",),
    project_files=(".cursor/mcp.json",),
    variables=EDITOR_VARIABLES,
)
VS_CODE = Client(
    "vscode",
    "VS Code",
    user_files=(
        "{apps}/Code/User/mcp.json",
        "{apps}/Code/User/profiles/*/mcp.json",
        "{apps}/Code - Insiders/User/mcp.json",
        "{apps}/Code - Insiders/User/profiles/*/mcp.json",
    ),
    project_files=(".vscode/mcp.json",),
    tables=(("servers",),),
    variables=EDITOR_VARIABLES,
)
WINDSURF = Client(
    "windsurf",
    "Windsurf",
    user_files=("~/.codeium/windsurf/mcp_config.json",),
    variables=EDITOR_VARIABLES,
    url_key="serverUrl",
    sse_url_key="serverUrl",
)
OPENCODE = Client(
    "opencode",
    "opencode",
    user_files=("{xdg}/opencode/opencode.json", "{xdg}/opencode/opencode.jsonc"),
    project_files=("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"),
    tables=(("mcp",), ("mcp", "servers")),
    variables=re.compile(r"\{(?:env:(?P<name>\w+)|(?P<other>file:[^{}]+))\}"),
    command_is_list=True,
    env_key="environment",
    local_type="local",
    http_type="remote",
    sse_type="remote",
    is_strict=True,
)
ZED = Client(
    "zed",
    "Zed",
    user_files=("{xdg}/zed/settings.json", "{apps}/Zed/settings.json"),
    project_files=(".zed/settings.json",),
    tables=(("context_servers",),),
)

CLIENTS = {
    client.name: client
    for client in (CLAUDE_CODE, CODEX, GEMINI, CLAUDE_DESKTOP, CURSOR, VS_CODE, WINDSURF, OPENCODE, ZED)
}
# In order of precedence, for an entry that has several.
URL_KEYS = ("httpUrl", "serverUrl", "url")

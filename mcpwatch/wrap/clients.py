"""Where each client keeps its MCP servers, and how it spells an entry."""

import re
from dataclasses import dataclass
from typing import Literal

ANY = "*"
# Every pattern has the group `name`; `default` and `other` (what only the client can fill in) are optional.
EDITOR_VARIABLES = re.compile(r"\$\{(?:env:(?P<name>\w+)|(?P<other>[^{}]+))\}")
SHELL_VARIABLES = re.compile(r"\$(\{)?(?P<name>\w+)(?(1)(?::-(?P<default>[^}]*))?\})")

# Claude Code publishes no full list. These were seen blanked by 2.1.358; the first line allows for new ones.
CLAUDE_CREDENTIALS = re.compile(
    r"""(INPUT_)?(
        (ANTHROPIC|CLAUDE|SELF_HOSTED_RUNNER)_\w*(KEY|TOKEN|SECRET|PASSPHRASE|HEADERS)\w*
        | MCP_(\w+_)?CLIENT_SECRET | OTEL_\w+ | (HTTPS?_|ALL_|GO)PROXY
        | AWS_(SECRET_ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN_BEDROCK|WEB_IDENTITY_TOKEN_FILE|CONTAINER_\w+)
        | AZURE_(CLIENT_SECRET|CLIENT_CERTIFICATE_\w+|FEDERATED_TOKEN_FILE|PASSWORD)
        | IDENTITY_HEADER | MSI_SECRET | CLOUDSDK_AUTH_ACCESS_TOKEN
        | GOOGLE_(APPLICATION_CREDENTIALS|GHA_CREDS_PATH|OAUTH_ACCESS_TOKEN)
        | ACTIONS_(ID_TOKEN_REQUEST|RUNTIME)_\w+ | ALL_INPUTS | SSH_SIGNING_KEY
        | (DEFAULT_WORKFLOW|OVERRIDE_GITHUB|NPM|NODE_AUTH|PYPI|PYPI_API|UV_PUBLISH|SONAR|VAULT)_TOKEN
        | CARGO_REGISTR\w+_TOKEN | POETRY_PYPI_TOKEN_\w+ | COMPOSER_AUTH | GEM_HOST_API_KEY | TWINE_PASSWORD
        | (PIP|UV)_(EXTRA_)?INDEX_URL | UV_DEFAULT_INDEX
    )""",
    re.VERBOSE | re.IGNORECASE,
)
# Seen left unexpanded by Copilot CLI 1.0.102, with the same allowance.
COPILOT_CREDENTIALS = re.compile(
    r"(GITHUB_)?COPILOT_\w*(KEY|TOKEN|HEADERS)\w*|GITHUB_(PERSONAL_ACCESS_)?TOKEN|(OPENAI|ANTHROPIC)_API_KEY"
)


@dataclass(frozen=True)
class Client:
    """What is known of one client's config files. Files are listed weakest first."""

    name: str
    title: str
    # "~" is the home folder; the folders in braces are defined in `locations.py`.
    user_files: tuple[str, ...]
    project_files: tuple[str, ...] = ()
    # Above the working folder, project files are read up to the top of the git work tree, or further.
    searches_parents: Literal["inside git", "outside git", "always"] = "inside git"
    # It loads at most one of these, chosen at launch.
    profile_files: tuple[str, ...] = ()
    # Entries of one name are merged key by key, where other clients take one of them whole.
    merges_layers: bool = False

    # mcpwatch reads the following files, and never changes them. "{system}" is on Linux, macOS and Windows:
    system_folders: tuple[str, str, str] = ("", "", "")
    # An administrator's config layers, below and above all others.
    default_files: tuple[str, ...] = ()
    managed_files: tuple[str, ...] = ()
    # Files that may allow, deny or disable servers.
    user_settings: tuple[str, ...] = ()
    project_settings: tuple[str, ...] = ()
    managed_settings: tuple[str, ...] = ()

    # The paths of the tables that map a server's name to its entry.
    tables: tuple[tuple[str, ...], ...] = (("mcpServers",),)
    # The path, from beside such a table, of a list of servers that are switched off.
    disabled_list: tuple[str, ...] = ()
    variables: re.Pattern[str] | None = None
    # Variables that read as empty in a remote server's URL and headers, but not in a local one's `env`.
    blanks_for_remote: re.Pattern[str] | None = None
    # Variables whose references it leaves as they are written.
    never_expands: re.Pattern[str] | None = None
    # A value in `env` that is a variable's name stands for that variable.
    expands_bare_names: bool = False
    # Where it looks for a private certificate authority.
    ca_variables: tuple[str, ...] = ("NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE", "SSL_CERT_DIR")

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
    searches_parents="always",
    system_folders=(
        "/etc/claude-code",
        "/Library/Application Support/ClaudeCode",
        "%ProgramFiles%/ClaudeCode",
    ),
    user_settings=("{claude_settings}/settings.json",),
    project_settings=(".claude/settings.json", ".claude/settings.local.json"),
    managed_settings=(
        "{system}/managed-settings.json",
        "{system}/managed-settings.d/*.json",
        "{claude_settings}/remote-settings.json",
    ),
    blanks_for_remote=CLAUDE_CREDENTIALS,
    tables=(("mcpServers",), ("projects", ANY, "mcpServers")),
    disabled_list=("disabledMcpServers",),
    variables=re.compile(r"\$\{(?P<name>\w+)(?::-(?P<default>[^}]*))?\}"),
)
CODEX = Client(
    "codex",
    "Codex",
    user_files=("{codex}/config.toml",),
    project_files=(".codex/config.toml",),
    profile_files=("{codex}/*.config.toml",),
    merges_layers=True,
    system_folders=("/etc/codex", "/etc/codex", "%ProgramData%/OpenAI/Codex"),
    default_files=("{system}/config.toml",),
    managed_files=("{system}/managed_config.toml", "{codex}/managed_config.toml"),
    managed_settings=("{system}/requirements.toml",),
    ca_variables=("CODEX_CA_CERTIFICATE", "SSL_CERT_FILE", "SSL_CERT_DIR"),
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
    system_folders=("/etc/gemini-cli", "/Library/Application Support/GeminiCli", "%ProgramData%/gemini-cli"),
    user_settings=(
        "{system}/system-defaults.json",
        "$GEMINI_CLI_SYSTEM_DEFAULTS_PATH",
        "{gemini}/.gemini/settings.json",
    ),
    project_settings=(".gemini/settings.json",),
    managed_settings=("{system}/settings.json", "$GEMINI_CLI_SYSTEM_SETTINGS_PATH"),
    disabled_list=("mcp", "excluded"),
    variables=SHELL_VARIABLES,
    ca_variables=("NODE_EXTRA_CA_CERTS",),
    url_key="httpUrl",
)
COPILOT = Client(
    "copilot-cli",
    "Copilot CLI",
    user_files=("{copilot}/mcp-config.json",),
    project_files=(".github/mcp.json",),  # and Claude Code's .mcp.json
    system_folders=(
        "/etc/github-copilot",
        "/Library/Application Support/GitHubCopilot",
        "%ProgramFiles%/GitHubCopilot",
    ),
    user_settings=("{copilot}/config.json", "{copilot}/settings.json"),
    project_settings=(".github/copilot/settings.json", ".github/copilot/settings.local.json"),
    managed_settings=("{system}/managed-settings.json",),
    variables=SHELL_VARIABLES,
    never_expands=COPILOT_CREDENTIALS,
    expands_bare_names=True,
)
CLAUDE_DESKTOP = Client(
    "claude-desktop",
    "Claude Desktop",
    user_files=(
        "{apps}/Claude/claude_desktop_config.json",
        "{local_apps}/Packages/Claude_*/LocalCache/Roaming/Claude/claude_desktop_config.json",
    ),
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
        "~/.vscode-server/data/User/mcp.json",
        "~/.vscode-server-insiders/data/User/mcp.json",
    ),
    project_files=(".vscode/mcp.json",),
    tables=(("servers",),),
    variables=EDITOR_VARIABLES,
)
WINDSURF = Client(
    "windsurf",
    "Windsurf",
    user_files=("~/.codeium/windsurf/mcp_config.json", "{xdg}/devin/mcp_config.json"),
    project_files=(".devin/mcp_config.json",),
    variables=EDITOR_VARIABLES,
    url_key="serverUrl",
    sse_url_key="serverUrl",
)
OPENCODE = Client(
    "opencode",
    "opencode",
    user_files=(
        "{xdg}/opencode/config.json",
        "{xdg}/opencode/opencode.json",
        "{xdg}/opencode/opencode.jsonc",
        "$OPENCODE_CONFIG",
        "~/.opencode/opencode.json",
        "~/.opencode/opencode.jsonc",
        "{opencode}/opencode.json",
        "{opencode}/opencode.jsonc",
    ),
    project_files=("opencode.json", "opencode.jsonc", ".opencode/opencode.json", ".opencode/opencode.jsonc"),
    searches_parents="outside git",
    merges_layers=True,
    system_folders=("/etc/opencode", "/Library/Application Support/opencode", "%ProgramData%/opencode"),
    managed_files=("{system}/opencode.json", "{system}/opencode.jsonc"),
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
    for client in (
        CLAUDE_CODE,
        CODEX,
        GEMINI,
        COPILOT,
        CLAUDE_DESKTOP,
        CURSOR,
        VS_CODE,
        WINDSURF,
        OPENCODE,
        ZED,
    )
}
# In order of precedence, for an entry that has several.
URL_KEYS = ("httpUrl", "serverUrl", "url")

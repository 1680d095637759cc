"""How to run each known agent headless, with only an arm's settings and the user's sign-in."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import tomli_w

from mcpwatch.clients.fields import client_folder
from mcpwatch.experiment.plan import merged
from mcpwatch.jsontext import as_object
from mcpwatch.wrap.config_file import read_config
from mcpwatch.wrap.servers import Local

Table = dict[str, Any]


@dataclass
class Launch:
    """What a preset needs to start an agent for one cell."""

    home: Path
    prompt: str
    model: str | None
    servers: dict[str, Local]
    settings: Table

    @property
    def mcp_config(self) -> Path:
        return self.home / "mcp.json"

    @property
    def server_entries(self) -> dict[str, Table]:
        return {
            name: {"command": server.command[0], "args": server.command[1:], "env": server.env}
            for name, server in self.servers.items()
        }


class Preset:
    """How to start one kind of agent. These defaults are for an agent that is just a command."""

    program = ""
    folder = ""  # the agent's folder in the home
    transcripts = ""  # within `folder`
    prints_transcript = False
    reports_cost = True  # as far as can be told before it has run
    sign_in_files: ClassVar[tuple[str, ...]] = ()

    def user_folder(self) -> Path:
        return Path.home() / self.folder

    def sign_in_links(self) -> dict[str, Path]:
        """The user's files that hold a sign-in, by their place in a home."""
        return {f"{self.folder}/{name}": self.user_folder() / name for name in self.sign_in_files}

    def sign_in_settings(self) -> Table:
        """Those of the user's settings that say how to reach the model."""
        return {}

    def prepare(self, launch: Launch, extra_arguments: list[str]) -> list[str]:
        """Write the agent's settings into its home, and return its arguments."""
        return extra_arguments

    def answer(self, output: str) -> str:
        return output


class ClaudeCodePreset(Preset):
    """Runs `claude --print`, whose output is a transcript."""

    program, folder, transcripts = "claude", ".claude", "projects"
    prints_transcript = True
    sign_in_files = (".credentials.json",)
    PROVIDER_VARIABLE = re.compile(
        r"ANTHROPIC_(?!MODEL)|AWS_|CLOUD_ML_|GOOGLE_|VERTEX_|CLAUDE_CODE_(USE_|SKIP_\w+_AUTH|OAUTH|CLIENT_)"
        r"|(HTTPS?|NO)_PROXY|NODE_EXTRA_CA_CERTS"
    )

    def user_folder(self) -> Path:
        return client_folder("CLAUDE_CONFIG_DIR", "~/.claude")

    def sign_in_settings(self) -> Table:
        settings = _read(self.user_folder() / "settings.json")
        helpers = _pick(settings, "apiKeyHelper", "awsAuthRefresh", "awsCredentialExport", "forceLoginMethod")
        env = {
            name: value
            for name, value in as_object(settings.get("env")).items()
            if self.PROVIDER_VARIABLE.match(name)
        }
        return helpers | {"env": env}

    def prepare(self, launch: Launch, extra_arguments: list[str]) -> list[str]:
        account = _read(Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json"))
        write_json(launch.home / ".claude.json", _pick(account, "oauthAccount", "primaryApiKey"))
        write_json(launch.home / ".claude/settings.json", merged(self.sign_in_settings(), launch.settings))
        arguments = ["--print", "--output-format=stream-json", "--verbose", "--permission-mode=acceptEdits"]
        arguments += ["--strict-mcp-config", f"--mcp-config={launch.mcp_config}"]
        arguments += [f"--allowedTools=mcp__{name}" for name in launch.servers]
        return [*arguments, *_model_option(launch), *extra_arguments, "--", launch.prompt]

    def answer(self, output: str) -> str:
        for line in reversed(output.split("\n")):
            try:
                row = json.loads(line)
            except ValueError:
                continue
            if isinstance(row, dict) and row.get("type") == "result":
                return str(row.get("result") or "")
        return ""


class CodexPreset(Preset):
    """Runs `codex exec`."""

    program, folder, transcripts = "codex", ".codex", "sessions"
    reports_cost = False
    sign_in_files = ("auth.json", ".env")

    def user_folder(self) -> Path:
        return client_folder("CODEX_HOME", "~/.codex")

    def sign_in_settings(self) -> Table:
        keys = (
            "model_provider",
            "model_providers",
            "openai_base_url",
            "chatgpt_base_url",
            "forced_login_method",
        )
        return _pick(_read(self.user_folder() / "config.toml"), *keys)

    def prepare(self, launch: Launch, extra_arguments: list[str]) -> list[str]:
        # Unless a server is required, Codex starts without one that takes over a second.
        options = {"required": True, "startup_timeout_sec": 60, "default_tools_approval_mode": "approve"}
        config = self.sign_in_settings() | {
            "sandbox_mode": "workspace-write",
            "check_for_update_on_startup": False,
            "features": {"plugins": False, "apps": False},  # these come with the account, not the home
            "mcp_servers": {name: entry | options for name, entry in launch.server_entries.items()},
        }
        _write(launch.home / ".codex/config.toml", tomli_w.dumps(merged(config, launch.settings)))
        return [
            "exec",
            "--skip-git-repo-check",
            *_model_option(launch),
            *extra_arguments,
            "--",
            launch.prompt,
        ]


class GeminiCliPreset(Preset):
    """Runs `gemini --prompt`."""

    program, folder, transcripts = "gemini", ".gemini", "tmp"
    reports_cost = False
    sign_in_files = ("oauth_creds.json", "google_accounts.json", "gemini-credentials.json", ".env")

    def user_folder(self) -> Path:
        return client_folder("GEMINI_CLI_HOME", "~") / self.folder

    def sign_in_settings(self) -> Table:
        return {
            "security": _pick(as_object(_read(self.user_folder() / "settings.json").get("security")), "auth")
        }

    def prepare(self, launch: Launch, extra_arguments: list[str]) -> list[str]:
        settings = self.sign_in_settings() | {
            "general": {"enableAutoUpdate": False},
            "mcpServers": {name: entry | {"trust": True} for name, entry in launch.server_entries.items()},
        }
        write_json(launch.home / ".gemini/settings.json", merged(settings, launch.settings))
        arguments = ["--skip-trust", *_model_option(launch), *extra_arguments, f"--prompt={launch.prompt}"]
        chosen = any(word.startswith(("--approval-mode", "--yolo", "-y")) for word in extra_arguments)
        return arguments if chosen else ["--approval-mode=auto_edit", *arguments]


BUILT_IN = "api"  # the preset that starts no program
PRESETS = {"claude-code": ClaudeCodePreset(), "codex": CodexPreset(), "gemini-cli": GeminiCliPreset()}


def preset_named(name: str | None) -> Preset:
    return PRESETS.get(name or "") or Preset()


def write_json(path: Path, value: Table) -> None:
    _write(path, json.dumps(value, indent=2))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")


def _read(path: Path) -> Table:
    return read_config(path).data if path.is_file() else {}


def _pick(settings: Table, *keys: str) -> Table:
    return {key: settings[key] for key in keys if key in settings}


def _model_option(launch: Launch) -> list[str]:
    return [f"--model={launch.model}"] if launch.model else []

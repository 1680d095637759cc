import codecs
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from mcpwatch.errors import UserError
from mcpwatch.wrap import backups
from mcpwatch.wrap.config_file import read_config
from mcpwatch.wrap.launcher import why_short_lived
from mcpwatch.wrap.locations import find_configs
from mcpwatch.wrap.planning import WrapRequest, plan_wrap
from mcpwatch.wrap.servers import Local, Remote
from tests.support.command import MCPWATCH
from tests.support.configs import LOCAL, URL, entries, wrapped_names, write

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")


def configured_servers():
    return [server for path, client in find_configs().items() for server in read_config(path, client).servers]


AS_SAVED = codecs.BOM_UTF8 + (
    """// My servers
{
\t"theme": "dark", /* not an MCP key */
\t"mcpServers": {
\t\t"files": {
\t\t\t"command": "C:\\\\Tools\\\\caf\\u00e9.exe",
\t\t\t"args": [
\t\t\t\t"${ROOT:-.}", // where to look
\t\t\t],
\t\t\t"cwd": "${HOME}",
\t\t\t"alwaysLoad": true,
\t\t},
\t\t"bare": {"command": "server"},
\t\t"remote": {
\t\t\t"type": "http",
\t\t\t"url": "http://127.0.0.1:9/mcp",
\t\t\t"headers": {
\t\t\t\t// ask for a new one in May
\t\t\t\t"Authorization": "Bearer ${TOKEN}"
\t\t\t}
\t\t}
\t}
}""".replace("\n", "\r\n").encode()
)
CODEX = """model = "o9"  # mine

[mcp_servers.files]
command = 'C:\\Tools\\files.exe'  # a literal string
startup_timeout_sec = 20

[mcp_servers.remote]
url = "http://127.0.0.1:9/mcp"
bearer_token_env_var = "TOKEN"

[profiles.fast]
model = "o9-mini"

[mcp_servers.remote.http_headers]
X-Team = "blue"
"""


@pytest.fixture
def config(tmp_path):
    return write(tmp_path / ".mcp.json", {"mcpServers": {"a": LOCAL, "b": LOCAL}})


def tee_words(name, data, *more):
    return ["tee", "--name", name, "--dir", str(data), *more]


@pytest.mark.skipif(sys.platform != "linux", reason="two of the paths are Linux's")
def test_the_configs_of_all_ten_clients_are_found(mcpwatch, home, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCODE_CONFIG", str(home / "named.json"))
    usual = {"mcpServers": {"s": LOCAL}}
    opencode = {"s": {"type": "local", "command": ["npx", "-y", "server"]}}
    codex = '[mcp_servers.s]\ncommand = "npx"\nargs = ["-y", "server"]\n'
    files = {
        home / ".claude.json": {"projects": {"/some/project": usual}},
        tmp_path / ".mcp.json": usual,
        home / ".codex/config.toml": codex,
        tmp_path / ".codex/config.toml": codex,
        home / ".codex/fast.config.toml": codex,
        home / ".copilot/mcp-config.json": {"mcpServers": {"s": LOCAL | {"type": "local", "tools": ["*"]}}},
        tmp_path / ".github/mcp.json": usual,
        home / "AppData/Local/Packages/Claude_1a/LocalCache/Roaming/Claude/claude_desktop_config.json": usual,
        home / ".vscode-server/data/User/mcp.json": {"servers": {"s": LOCAL}},
        home / ".config/devin/mcp_config.json": usual,
        tmp_path / ".devin/mcp_config.json": usual,
        home / ".config/opencode/config.json": {"mcp": opencode},
        home / ".opencode/opencode.json": {"mcp": opencode},
        home / "named.json": {"mcp": opencode},
        home / ".gemini/settings.json": usual,
        tmp_path / ".gemini/settings.json": usual,
        home / ".config/Claude/claude_desktop_config.json": usual,
        home / ".cursor/mcp.json": usual,
        tmp_path / ".cursor/mcp.json": usual,
        home / ".config/Code/User/profiles/1a/mcp.json": {"servers": {"s": LOCAL}},
        tmp_path / ".vscode/mcp.json": {"inputs": [], "servers": {"s": LOCAL}},
        home / ".codeium/windsurf/mcp_config.json": usual,
        home / ".config/opencode/opencode.jsonc": {"mcp": opencode},
        tmp_path / "opencode.json": {"mcp": {"servers": opencode}},
        home / ".config/zed/settings.json": {"context_servers": {"s": LOCAL}},
        tmp_path / ".zed/settings.json": {
            "context_servers": {"s": {"command": {"path": "npx", "args": ["-y", "server"]}}}
        },
    }
    originals = {path: write(path, content).read_bytes() for path, content in files.items()}

    mcpwatch("wrap", "--yes", "--client", "Cursor")
    assert {server.client.name for server in configured_servers() if server.is_wrapped} == {"cursor"}
    mcpwatch("wrap", "--yes")
    servers = configured_servers()
    assert {server.file for server in servers if server.is_wrapped} == set(files)
    assert len({server.client.name for server in servers}) == 10
    assert all(server.target() == Local(["npx", "-y", "server"], {}, None) for server in servers)

    mcpwatch("unwrap", "--yes")
    assert {path: path.read_bytes() for path in files} == originals


@pytest.mark.parametrize("loses_data_folder", [False, True])
def test_a_config_as_people_save_it_comes_back_byte_for_byte(mcpwatch, tmp_path, data, loses_data_folder):
    path = write(tmp_path / "mes réglages.json", AS_SAVED)
    mcpwatch("wrap", "--config", path, "--yes")
    wrapped = path.read_bytes()
    assert wrapped.startswith(codecs.BOM_UTF8)
    assert wrapped.count(b"\n") == wrapped.count(b"\r\n")
    assert all(comment in wrapped for comment in (b"// where to look", b"// ask for a new one in May"))
    assert entries(path)["files"] == {
        "command": MCPWATCH,
        "args": tee_words("files", data, "--", "C:\\Tools\\café.exe", "${ROOT:-.}"),
        "cwd": "${HOME}",
        "alwaysLoad": True,
    }
    assert entries(path)["remote"] == {
        "type": "stdio",
        "command": MCPWATCH,
        "args": tee_words(
            "remote", data, "--url", URL, "--header-env", "Authorization=MCPWATCH_HEADER_AUTHORIZATION"
        ),
        "env": {"MCPWATCH_HEADER_AUTHORIZATION": "Bearer ${TOKEN}"},
    }

    assert "already wrapped" in mcpwatch("wrap", "--config", path, "--yes").stdout
    assert path.read_bytes() == wrapped
    if loses_data_folder:
        shutil.rmtree(data)
    mcpwatch("unwrap", "--config", path, "--yes")
    assert path.read_bytes() == AS_SAVED


def test_codex_forwards_the_token_and_comes_back_after_a_later_edit(mcpwatch, home, data, monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    path = write(home / ".codex/config.toml", CODEX)
    mcpwatch("wrap", "--yes")
    options = ("--url", URL, "--header-env", "X-Team=MCPWATCH_HEADER_X_TEAM", "--bearer-env", "TOKEN")
    assert entries(path)["remote"] == {
        "command": MCPWATCH,
        "args": tee_words("remote", data, *options),
        "env_vars": ["NO_PROXY" if os.name == "nt" else "no_proxy", "TOKEN"],
        "env": {"MCPWATCH_HEADER_X_TEAM": "blue"},
    }
    write(path, path.read_bytes().replace(b"o9-mini", b"o10"))
    mcpwatch("unwrap", "--yes")
    assert path.read_bytes().decode() == CODEX.replace("o9-mini", "o10")


def test_the_wrapped_command_records_with_no_environment(mcpwatch, tmp_path, data):
    echo = {"command": sys.executable, "args": ["-c", "print(input())"]}
    path = write(tmp_path / ".mcp.json", {"mcpServers": {"echo": echo}})
    mcpwatch("wrap", "--yes", "--arm", "compact")
    entry = entries(path)["echo"]
    bare = {name: os.environ[name] for name in ("SYSTEMROOT",) if name in os.environ}
    done = subprocess.run([entry["command"], *entry["args"]], input=b"ping\n", capture_output=True, env=bare)
    assert done.stdout.strip() == b"ping"
    (recording,) = (data / "recordings").iterdir()
    assert b'"compact"' in recording.read_bytes().splitlines()[0]


def test_unwrap_keeps_later_edits(mcpwatch, tmp_path):
    servers = {"a": LOCAL, "empty": {"command": "x", "args": []}, "gone": LOCAL}
    servers["remote"] = {"type": "streamable-http", "url": URL, "headers": {"X-Key": "old"}}
    path = write(tmp_path / ".mcp.json", {"mcpServers": servers})
    mcpwatch("wrap", "--yes")
    edited = json.loads(path.read_text().replace('"old"', '"new"'))["mcpServers"]
    edited["a"]["args"].append("--verbose")
    del edited["gone"]
    write(path, {"mcpServers": edited | {"added": LOCAL}})
    mcpwatch("unwrap", "--yes")
    assert entries(path) == {
        "a": {"command": "npx", "args": ["-y", "server", "--verbose"]},
        "empty": {"command": "x", "args": []},
        "remote": {"type": "streamable-http", "url": URL, "headers": {"X-Key": "new"}},
        "added": LOCAL,
    }


def test_servers_are_chosen_by_name(mcpwatch, config):
    original = config.read_bytes()
    assert "The servers are: a, b." in mcpwatch("wrap", "--server", "c", "--yes", status=2).stderr
    mcpwatch("wrap", "--server", "b", "--yes")
    assert wrapped_names(config) == ["b"]
    mcpwatch("wrap", "--yes")
    mcpwatch("unwrap", "--server", "b", "--yes")
    assert wrapped_names(config) == ["a"]
    mcpwatch("unwrap", "--yes")
    assert config.read_bytes() == original


def test_wrapping_again_repairs_the_path_and_keeps_or_changes_the_arm(mcpwatch, tmp_path, data):
    old = ["tee", "--name", "a", "--dir", "C:\\old", "--arm", "one", "--task", "t", "--", "npx"]
    path = write(
        tmp_path / ".mcp.json", {"mcpServers": {"a": {"command": "C:\\old\\mcpwatch.exe", "args": old}}}
    )
    for arguments, arm in (((), ["--arm", "one"]), (("--arm", "two"), ["--arm", "two"]), (("--arm", ""), [])):
        mcpwatch("wrap", "--yes", *arguments)
        args = tee_words("a", data, *arm, "--task", "t", "--", "npx")
        assert entries(path)["a"] == {"command": MCPWATCH, "args": args}


@pytest.mark.parametrize(
    ("arguments", "answer", "status"),
    [(["--dry-run"], "y\n", 0), (["--diff"], "n\n", 0), (["--diff"], "", 2)],
)
def test_nothing_is_written_without_consent(mcpwatch, config, data, arguments, answer, status):
    original = config.read_bytes()
    shown = mcpwatch("wrap", *arguments, input=answer, status=status).stdout
    assert '- "command": "npx"' in shown
    assert f'+ "command": {json.dumps(MCPWATCH)}' in shown
    assert config.read_bytes() == original
    assert not data.exists()


def test_the_summary_names_the_servers_and_says_how_to_undo_it(mcpwatch, config):
    shown = mcpwatch("wrap", "--yes").stdout
    assert "  To wrap: a, b\n" in shown and '"command"' not in shown
    assert "`mcpwatch unwrap` before you uninstall" in shown and "already gone" in shown
    assert "  To update: a, b\n" in mcpwatch("wrap", "--yes", "--arm", "new").stdout
    assert "  To unwrap: a, b\n" in mcpwatch("unwrap", "--yes").stdout


def test_only_claude_code_looks_above_the_top_of_a_git_work_tree(mcpwatch, config, tmp_path):
    cursor = write(tmp_path / ".cursor/mcp.json", config.read_bytes())
    (tmp_path / "repository/.git").mkdir(parents=True)
    mcpwatch("wrap", "--yes", cwd=tmp_path / "repository")
    assert (wrapped_names(config), wrapped_names(cursor)) == (["a", "b"], [])


def test_what_cannot_be_wrapped_is_left_with_a_reason(mcpwatch, tmp_path):
    reasons = {
        "it is disabled": LOCAL | {"disabled": True},
        "its tee was not put there by wrap": {
            "command": "uvx",
            "args": ["--from", ".", "mcpwatch", "tee", "--", "x"],
        },
        "it runs in a sandbox": LOCAL | {"sandboxEnabled": True},
        "`dev.debug` needs": LOCAL | {"dev": {"debug": {"type": "node"}}},
        "it runs on a remote machine": LOCAL | {"remote": True},
        "it has a URL and no `type`": {"url": URL},
        "its command holds arguments": {"command": "npx -y server"},
        "it has no URL, and no command": {"command": "x", "args": [8080]},
        "the tee speaks only stdio and HTTP": {"type": "ws", "url": "ws://127.0.0.1:9"},
    }
    path = write(tmp_path / ".mcp.json", {"mcpServers": dict(enumerate(reasons.values()))})
    original = path.read_bytes()
    shown = mcpwatch("wrap", "--yes").stdout
    assert all(f"{number}: {reason}" in shown for number, reason in enumerate(reasons))
    mcpwatch("unwrap", "--yes")
    assert path.read_bytes() == original
    mcpwatch("wrap", "--yes", "--server", "0")
    assert wrapped_names(path) == ["0"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        (".cursor/mcp.json", '{\n// a\n"mcpServers": {}\n"b": 1}', "Expecting ',' delimiter (at line 4"),
        (".codex/config.toml", "a = 1\n[mcp_servers.x\n", "at line 2"),
        (".cursor/mcp.json", b'{\n"caf\xe9": 1}', "not UTF-8 text (at line 2)"),
        (".cursor/mcp.json", "[" * 100_000, "nested too deeply"),
    ],
    ids=["json", "toml", "encoding", "depth"],
)
def test_a_broken_file_is_left_alone_and_the_rest_go_on(mcpwatch, home, config, name, content, cause):
    original = write(home / name, content).read_bytes()
    assert cause in mcpwatch("wrap", "--yes", status=2).stderr
    assert (home / name).read_bytes() == original
    assert wrapped_names(config) == ["a", "b"]


def test_the_diff_shows_no_secret_and_no_escape_sequence(mcpwatch, tmp_path):
    local = {"command": "x", "args": ["--token", "hunter2", "db://me:hunter3@host"], "env": {"A": "hunter4"}}
    remote = {"type": "http", "url": URL + "?key=hunter5", "headers": {"X-Thing": "hunter6"}}
    path = write(tmp_path / ".mcp.json", {"mcpServers": {"\x1b[2J": local, "remote": remote}})
    shown = mcpwatch("wrap", "--yes", "--diff").stdout
    assert "hunter" not in " ".join(entries(path)["remote"]["args"])
    shown += mcpwatch("unwrap", "--yes", "--diff").stdout
    assert "--token" in shown
    assert "hunter" not in shown
    assert "\\x1b[2J" in shown


@posix_only
def test_links_and_permissions_survive_and_the_backup_is_private(mcpwatch, tmp_path, home, data):
    real = write(tmp_path / "dotfiles/claude.json", {"mcpServers": {"a": LOCAL}})
    real.chmod(0o640)
    original = real.read_bytes()
    (home / ".claude.json").symlink_to(real)
    mcpwatch("wrap", "--yes")
    assert (home / ".claude.json").is_symlink()
    assert wrapped_names(real) == ["a"]
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert original in [path.read_bytes() for path in data.glob("backups/*/*")]
    assert not any(path.stat().st_mode & 0o077 for path in (data, *data.rglob("*")))


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_a_tracked_config_is_wrapped_only_when_named(mcpwatch, config, tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    subprocess.run(["git", "add", config.name], check=True)
    untracked = write(tmp_path / ".cursor/mcp.json", config.read_bytes())
    assert "git tracks this file" in mcpwatch("wrap", "--yes", cwd=untracked.parent).stdout
    assert (wrapped_names(config), wrapped_names(untracked)) == ([], ["a", "b"])
    mcpwatch("wrap", "--yes", "--config", config)
    assert wrapped_names(config) == ["a", "b"]


def test_unwrap_finds_a_file_that_was_wrapped_by_name(mcpwatch, tmp_path):
    path = write(tmp_path / "elsewhere/servers.json", {"servers": {"a": LOCAL}})
    mcpwatch("wrap", "--yes", "--config", path)
    assert "Unwrapped 1 server" in mcpwatch("unwrap", "--yes").stdout
    assert entries(path) == {"a": LOCAL}


@pytest.mark.parametrize("touches_the_entry", [False, True])
def test_a_change_made_while_wrap_asks_is_never_lost(config, touches_the_entry):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([MCPWATCH, "wrap"], **pipes) as wrap:
        shown = b""
        while b"[y/N]" not in shown and (more := wrap.stdout.read1()):
            shown += more
        first = {"command": "other"} if touches_the_entry else LOCAL
        changed = write(config, {"starts": 2, "mcpServers": {"a": first, "b": LOCAL}}).read_bytes()
        _, error = wrap.communicate(b"y\n")
    if touches_the_entry:
        assert b"has just been changed" in error
        assert config.read_bytes() == changed
    else:
        assert read_config(config).data["starts"] == 2
        assert wrapped_names(config) == ["a", "b"]


def test_a_write_that_lands_just_before_ours_is_kept(config, data, monkeypatch):
    save_backup = backups.save_backup

    def let_the_client_write(*arguments):
        write(config, {"starts": 2, "mcpServers": {"a": LOCAL, "b": LOCAL}})
        return save_backup(*arguments)

    monkeypatch.setattr(backups, "save_backup", let_the_client_write)
    plan_wrap(read_config(config), WrapRequest(Path(MCPWATCH), data, None, (), is_file_named=True)).apply()
    assert read_config(config).data["starts"] == 2
    assert wrapped_names(config) == ["a", "b"]


@posix_only
def test_a_one_off_install_is_refused(config, home):
    one_off = home / ".cache/uv/archive-v0/abc/bin/mcpwatch"
    one_off.parent.mkdir(parents=True)
    shutil.copy(MCPWATCH, one_off)
    done = subprocess.run([one_off, "wrap", "--yes"], capture_output=True, text=True)
    assert done.returncode == 2
    assert "`uv tool install .`" in done.stderr
    assert wrapped_names(config) == []


def test_a_temporary_install_suits_only_a_temporary_config(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "temp"))
    launcher = tmp_path / "temp/venv/bin/mcpwatch"
    write(tmp_path / "temp/venv/CACHEDIR.TAG", "")
    assert "temporary" in why_short_lived(launcher, tmp_path / "mcp.json")
    assert why_short_lived(launcher, tmp_path / "temp/mcp.json") is None


def test_variables_are_expanded_as_the_client_would(tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "t")
    write(tmp_path / ".mcp.json", {"mcpServers": {"a": {"command": "${BIN:-x}", "env": {"K": "${TOKEN}"}}}})
    write(
        tmp_path / ".gemini/settings.json",
        {"mcpServers": {"b": {"httpUrl": URL, "headers": {"K": "$TOKEN"}}}},
    )
    editor = {"c": {"command": "x", "cwd": "${workspaceFolder}"}, "d": {"command": "${input:path}"}}
    write(tmp_path / ".vscode/mcp.json", {"servers": editor})
    a, b, c, d = configured_servers()
    assert a.target(expand=True) == Local(["x"], {"K": "t"}, None)
    assert b.target(expand=True) == Remote(URL, {"K": "t"}, is_sse=False)
    assert c.target(expand=True).cwd == str(tmp_path)
    with pytest.raises(UserError, match="only VS Code"):
        d.target(expand=True)


@pytest.mark.skipif(os.name != "posix", reason="needs an argument that is not UTF-8")
def test_what_toml_cannot_hold_leaves_the_file_alone(mcpwatch, tmp_path):
    text = '[mcp_servers.a]\ncommand = "cat"\n'
    path = write(tmp_path / "c.toml", text)
    mcpwatch("wrap", "--config", path, "--yes", "--arm", "caf\udce9", status=2, errors="replace")
    assert path.read_text() == text

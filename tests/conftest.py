"""Every test runs in a temporary home with a clean environment."""

import os
import subprocess
import sysconfig

import pytest
from hypothesis import HealthCheck, settings

from tests.support.command import MCPWATCH

KEPT_VARIABLES = ("PATH", "SYSTEMROOT", "TMPDIR", "TEMP", "PYTEST_", "COMSPEC", "WINDIR", "WINE")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    folder = tmp_path / "home"
    folder.mkdir()
    for name in [name for name in os.environ if not name.startswith(KEPT_VARIABLES)]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("USERPROFILE", str(folder))
    monkeypatch.setenv("MCPWATCH_SYSTEM_ROOT", str(tmp_path / "system"))  # in place of the real /etc
    monkeypatch.setenv("LANG", "C.UTF-8")
    monkeypatch.setenv("SSH_CONNECTION", "test")  # keeps the app from the real clipboard
    monkeypatch.setenv("COLUMNS", "160")
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture
def data(home):
    """The default data folder."""
    return home / ".mcpwatch"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def mcpwatch():
    """Run the installed command and insist on its exit status (None accepts any)."""

    def run(*arguments, status=0, input="", timeout=120, **options):
        done = subprocess.run(
            [MCPWATCH, *map(str, arguments)],
            input=input,
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
            **options,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert status in (None, done.returncode), done.stdout + done.stderr
        return done

    return run

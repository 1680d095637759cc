"""Copying, with a stand-in for the system's clipboard command."""

import sys

import pytest

from tests.support.screens import watching
from tests.support.traffic import Traffic

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(sys.platform == "win32", reason="the stand-in is a script"),
]
ROW = 'db.query {"table": "größe"}\nrows'
ASKED = "Asked the terminal to copy 32 characters. Some terminals ignore this."


@pytest.mark.parametrize(
    ("script", "over_ssh", "message"),
    [
        ("/bin/cat >copied", False, "Copied 32 characters."),
        ("exit 1", False, ASKED),
        ("/bin/cat >copied", True, ASKED),
    ],
    ids=["works", "fails", "over ssh"],
)
async def test_the_app_says_what_became_of_a_copy(script, over_ssh, message, data, tmp_path, monkeypatch):
    (tmp_path / "pbcopy").write_text(f"#!/bin/sh\n{script}\n")
    (tmp_path / "pbcopy").chmod(0o700)
    monkeypatch.setenv("PATH", str(tmp_path))
    if not over_ssh:
        monkeypatch.delenv("SSH_CONNECTION")
    Traffic(name="db").call("query", {"table": "größe"}, "rows").save(data)
    async with watching() as screen:
        await screen.shows("#0 db.query")
        said = []
        monkeypatch.setattr(screen.app, "notify_info", said.append)
        await screen.press("y")
        await screen.until(lambda: said, "no message")
        assert (said, screen.app.clipboard) == ([message], ROW)
    copied = tmp_path / "copied"
    assert (copied.read_bytes() if copied.exists() else None) == (None if message == ASKED else ROW.encode())

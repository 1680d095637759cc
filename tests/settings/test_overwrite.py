"""An output replaces a file of its own kind, and no other."""

from pathlib import Path

import pytest

from mcpwatch import api
from mcpwatch.errors import UserError
from tests.support.traffic import Traffic, run
from tests.support.workloads import HAND_SERVER

OUTPUTS = [
    ("snapshot", "out.toml"),
    *(("compare", f"out.{suffix}") for suffix in ("toml", "json", "md", "html")),
    ("export", "out.csv"),
    ("export --payloads", "out.jsonl"),
    ("export --format csv", "out.mcpwatch"),
    ("export --payloads", "out.mcpwatch"),
]
THEIRS = {
    ".toml": '[project]\nname = "shop"\n[tool.x]\nmcpwatch = "snapshot"\n',
    ".json": '{"format": 1, "sessions": []}',
    ".md": "# Notes\n",
    ".html": "<!doctype html>\n<title>Shop</title>",
    ".csv": "path,arm,task,run,verdict\n",
    ".jsonl": '{"session":"a","type":"user"}\n',
    ".mcpwatch": '{"mcpwatch":"recording","format":1,"started":5.0,"pid":null}\n',
}


@pytest.fixture(autouse=True)
def recording(data):
    return Traffic(arm="a").call("a", {}).save(data)


@pytest.mark.parametrize(("command", "name"), OUTPUTS)
def test_a_file_of_another_kind_is_refused(command, name):
    (path := Path(name)).write_text(THEIRS[path.suffix])
    assert f"{name} exists and is not" in run(*command.split(), "-o", name, status=2).stderr
    assert path.read_text() == THEIRS[path.suffix]


@pytest.mark.parametrize(("command", "name"), OUTPUTS)
def test_an_empty_file_and_an_earlier_output_are_replaced(command, name):
    Path(name).touch()
    for _ in range(2):
        run(*command.split(), "-o", name)
    assert Path(name).stat().st_size


def test_a_snapshot_is_known_after_an_editor_saved_it():
    run("snapshot", "-o", "s.toml")
    Path("s.toml").write_bytes(b"\xef\xbb\xbf# baseline\r\n\r\n" + Path("s.toml").read_bytes())
    run("snapshot", "-o", "s.toml")


def test_a_copy_does_not_replace_the_original_that_was_moved(recording):
    Path("moved.mcpwatch").write_bytes(recording.read_bytes())
    run("export", "--payloads", "-o", "moved.mcpwatch", status=2)
    assert Path("moved.mcpwatch").read_bytes() == recording.read_bytes()


def test_probe_and_the_api_refuse_too(mcpwatch, recording):
    Path("pyproject.toml").write_text(THEIRS[".toml"])
    assert (
        "is not a snapshot" in mcpwatch("probe", "-o", "pyproject.toml", "--", *HAND_SERVER, status=2).stderr
    )
    with pytest.raises(UserError, match="is not a snapshot"):
        api.save(api.compare(str(recording)), "pyproject.toml")
    assert Path("pyproject.toml").read_text() == THEIRS[".toml"]


def test_one_refused_output_stops_the_others():
    Path("notes.md").write_text("# Notes\n")
    run("compare", "-o", "new.html", "-o", "notes.md", status=2)
    assert not Path("new.html").exists()

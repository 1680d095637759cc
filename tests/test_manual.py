"""The manual's commands run, and its links lead somewhere."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from mcpwatch.cli.main import cli
from tests.support.command import MCPWATCH

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


@pytest.fixture(scope="module")
def demo_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    environment = {"HOME": str(folder), "PATH": os.environ["PATH"]}
    subprocess.run(
        [MCPWATCH, "demo", "--dir", folder / "data"], env=environment, check=True, capture_output=True
    )
    return folder / "data"


@pytest.mark.skipif(sys.platform == "win32", reason="the manual is written for a POSIX shell")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "sh")], ids=lambda page: page.name)
def test_the_commands_of_a_page_run(page, demo_data, data, tmp_path):
    shutil.copytree(demo_data, data)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    for block in blocks(page, "sh"):
        done = subprocess.run(["sh", "-exc", block], input="", capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_that_need_a_terminal_or_a_client_name_real_options(page):
    for line in re.findall(r"^\$ mcpwatch ([a-z].*)", "".join(blocks(page, "console")), re.MULTILINE):
        name, *words = re.split(r" -- | #| [>|&]", line)[0].split()
        known = {option for parameter in cli.get_command(None, name).params for option in parameter.opts}
        assert {word for word in words if word.startswith("--")} <= known, line


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def test_ci_runs_the_readmes_test_command():
    (command,) = re.findall(
        r"^\$ (.*pytest.*)", (ROOT / "README.md").read_text(encoding="utf-8"), re.MULTILINE
    )
    assert command in (ROOT / ".ci/run").read_text()

import json

import pytest
from click.testing import CliRunner

from mcpwatch.cli.main import cli


@pytest.fixture
def command():
    """The real command, in this process, so that the vocabulary is loaded once for all these tests."""

    def run(*arguments, status=0):
        done = CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    return run


@pytest.fixture
def compared(command):
    return lambda *specs: json.loads(command("compare", *specs, "--json").stdout)


@pytest.fixture
def arms(compared):
    return lambda *specs: compared(*specs)["arms"]

import signal
from contextlib import ExitStack

import pytest
from click.testing import CliRunner

from mcpwatch.cli.main import cli
from tests.support.model_endpoint import serving


@pytest.fixture
def invoke():
    """Run a command in this process, which spares each test the second that the mcp SDK takes to import."""
    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    handlers = {number: signal.getsignal(number) for number in numbers}

    def run(*arguments, status=0, input=""):
        done = CliRunner().invoke(cli, list(map(str, arguments)), input=input, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    yield run
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pytest.fixture
def endpoint():
    """Start a scripted model, and get its URL and the requests that it is sent."""
    with ExitStack() as stack:
        yield lambda script: stack.enter_context(serving(script))

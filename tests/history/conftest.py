import json

import pytest


@pytest.fixture(autouse=True)
def prices(home, data, monkeypatch):
    """Every token costs a thousandth of a dollar, so a cost can be worked out by hand."""
    monkeypatch.setenv("TZ", "UTC")
    data.mkdir()
    (data / "config.toml").write_text('[prices."claude-*"]\ninput = 1000\noutput = 1000\n')


@pytest.fixture
def history(mcpwatch):
    return lambda *options: json.loads(mcpwatch("history", "--json", *options).stdout)

import json

import pytest

from tests.support.traffic import run


@pytest.fixture
def found():
    """The findings that the command prints: all of them, or those of one kind."""

    def find(kind=None, *arguments):
        findings = json.loads(run("findings", "--json", *arguments).stdout)["findings"]
        return [finding for finding in findings if kind in (None, finding["kind"])]

    return find

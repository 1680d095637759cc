"""The keys, and the footer that shows them."""

import importlib
import pkgutil
from collections import defaultdict

import pytest

import mcpwatch.tui
from mcpwatch.tui.modals.dialog import Dialog
from tests.support.screens import watching
from tests.support.traffic import Traffic

pytestmark = pytest.mark.anyio


def test_a_key_has_one_meaning_on_every_screen():
    meanings = defaultdict(set)
    for found in pkgutil.walk_packages(mcpwatch.tui.__path__, "mcpwatch.tui."):
        for kind in vars(importlib.import_module(found.name)).values():
            if isinstance(kind, type) and kind.__module__ == found.name and not issubclass(kind, Dialog):
                for binding in vars(kind).get("BINDINGS", ()):
                    meanings[binding.key].add(binding.description)
    assert meanings.pop("h") == {"History", "Monitor"}  # it switches between the two
    letters = {key: words for key, words in meanings.items() if len(key) == 1 and key.isalpha()}
    assert len(letters) > 20
    assert {key: words for key, words in letters.items() if len(words) > 1} == {}


async def test_the_footer_shows_the_way_to_the_other_screens_at_80_columns(data):
    Traffic().call("query", {}).save(data)
    async with watching(size=(80, 24)) as screen:
        await screen.shows("query")
        for view in "123456":
            await screen.press(view)
            await screen.shows("a Side by side", "h History", r"\? Help", "q Quit")


async def test_first_attempts_that_are_not_counted_say_why(data):
    traffic = Traffic().call("query", {}, "a row").call("fetch", {}, "Request timed out", error=True)
    traffic.save(data)
    async with watching() as screen:
        await screen.shows("1 of 1 first attempts worked", "1 more not counted: outage +│", "! outage")

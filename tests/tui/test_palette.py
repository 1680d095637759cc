"""The command palette, which also chooses the theme."""

import pytest
from textual.command import CommandList

from tests.support.screens import watching

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("action", ["command_palette", "change_theme"])
async def test_a_page_key_between_filling_the_list_and_laying_it_out(action, monkeypatch):
    lists, add_options = [], CommandList.add_options

    def add_options_as_keys_come(options, new):
        if new:
            lists.append(options)
            for key in ("pagedown", "pageup"):
                options.screen.call_next(options.app._check_bindings, key)
        return add_options(options, new)

    monkeypatch.setattr(CommandList, "add_options", add_options_as_keys_come)
    async with watching() as screen:
        await screen.app.run_action(action)
        await screen.until(lambda: lists and lists[0].scrollable_content_region, "no list")
        await screen.press("pagedown")
        assert lists[0].highlighted > 1

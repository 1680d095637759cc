"""Textual's command palette, safe against a page key that comes early."""

from textual.command import CommandList, CommandPalette


class Palette(CommandPalette):
    """Ignores the page keys while its list has no room, when Textual's OptionList raises KeyError on them.

    That is so from when the list is filled until it is next laid out.
    """

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "command_list" and parameters[0] in ("page_up", "page_down"):
            return any(options.scrollable_content_region for options in self.query(CommandList))
        return True

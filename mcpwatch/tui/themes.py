"""Themes are TOML files: those that ship with mcpwatch, and the user's own in the same format."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from rich.style import Style
from textual.color import Color, ColorParseError
from textual.theme import Theme

from mcpwatch.config import checked_table
from mcpwatch.errors import UserError
from mcpwatch.files import read_toml
from mcpwatch.folders import data_folder

BACKGROUNDS = ("background", "surface", "cursor")
FOREGROUNDS = ("border", "foreground", "muted", "primary", "accent", "success", "warning", "error")


@dataclass(frozen=True)
class ColorTheme:
    """The colours of one theme file."""

    name: str
    dark: bool
    colors: dict[str, str]

    @cached_property
    def _styles(self) -> dict[str, Style]:
        return {}

    def style(self, words: str) -> Style:
        """A style from the theme's colour names, such as "bold error on cursor"."""
        if words not in self._styles:
            self._styles[words] = Style.parse(" ".join(self.colors.get(word, word) for word in words.split()))
        return self._styles[words]

    def for_textual(self) -> Theme:
        colors = self.colors
        return Theme(
            self.name,
            colors["primary"],
            warning=colors["warning"],
            error=colors["error"],
            success=colors["success"],
            accent=colors["accent"],
            foreground=colors["foreground"],
            background=colors["background"],
            surface=colors["surface"],
            panel=colors["surface"],
            dark=self.dark,
            variables={
                "border": colors["primary"],
                "border-blurred": colors["border"],
                "scrollbar": colors["border"],
                "scrollbar-background": colors["background"],
                "block-cursor-background": colors["cursor"],
                "block-cursor-foreground": colors["foreground"],
            },
        )


def _shipped_folder() -> Path:
    """A wheel has themes/ inside the package; a checkout has it beside the package."""
    package = Path(__file__).parents[1]
    return package / "themes" if (package / "themes").is_dir() else package.parent / "themes"


def load_themes() -> tuple[dict[str, ColorTheme], list[str]]:
    """The themes by name, and what was wrong with any that could not be read."""
    folders = [_shipped_folder(), Path(data_folder(), "themes")]
    themes: dict[str, ColorTheme] = {}
    problems = []
    for path in (path for folder in folders for path in sorted(folder.glob("*.[tT][oO][mM][lL]"))):
        try:
            themes[path.stem.lower()] = _read_look(path, themes)
        except (ValueError, ColorParseError) as error:
            problems.append(f"{path}: {error}.")
        except UserError as error:
            problems.append(str(error))
    return themes, problems


def _read_look(path: Path, known: dict[str, ColorTheme]) -> ColorTheme:
    values = checked_table(read_toml(path), {"dark": bool, "colors": dict})
    dark = values.get("dark", True)
    given = checked_table(values.get("colors", {}), dict.fromkeys(BACKGROUNDS + FOREGROUNDS, str), "colors.")
    base = known.get("dark" if dark else "light")
    colors = {name: Color.parse(value.strip().lower()).hex6 for name, value in given.items()}
    return ColorTheme(path.stem.lower(), dark, (base.colors if base else {}) | colors)

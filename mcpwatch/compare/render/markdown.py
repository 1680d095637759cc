"""A comparison as Markdown, for a pull request or a note."""

import re

from mcpwatch.compare.render.view import Sheet, View

_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
# An underscore inside a word is never emphasis. The later cases would become links, mentions or lists.
_MARKUP = re.compile(
    r"[<>&\\`*\[\]|~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+](?= )|(?<=^\d)[.)](?= )",
    re.IGNORECASE,
)


def escaped(text: str) -> str:
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), text)


def comparison_markdown(view: View) -> str:
    blocks = [
        f"# {escaped(view.title)}",
        *(
            f"**{escaped(ruling.arm)}: {ruling.verdict}.** {escaped(ruling.reason)}"
            for ruling in view.rulings
        ),
        _table(view.arms),
        escaped(view.basis),
        *_list("Warnings", view.warnings),
    ]
    for sheet in (view.tasks, view.tools, view.failures):
        if sheet.rows:
            blocks += [f"## {sheet.title}", _table(sheet)]
    blocks += _list("Limits", view.limits)
    blocks += [f"<details><summary>{view.runs.title}</summary>", _table(view.runs), "</details>"]
    return "\n\n".join(blocks) + "\n"


def _list(title: str, notes: list[str]) -> list[str]:
    return [f"## {title}", "\n".join(f"- {escaped(note)}" for note in notes)] if notes else []


def _table(sheet: Sheet) -> str:
    lines = [
        [escaped(title.replace("\n", " ")) for title in sheet.columns],
        ["---" if index < sheet.left else "--:" for index in range(len(sheet.columns))],
        *([_cell(cell, row.headline) for cell in row.cells] for row in sheet.rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(text: str, bold: bool) -> str:
    indent = "&emsp;" * text.startswith(" ")
    return f"**{escaped(text.strip())}**" if bold else indent + escaped(text.strip())

"""A comparison as Markdown, for a pull request or a note."""

import re

from mcpwatch.compare.render.view import Table, View

_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
# An underscore inside a word is never emphasis. The later cases would become links, mentions or lists.
_MARKUP = re.compile(
    r"[<>&\\`*\[\]|~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.|^[-+](?= )|(?<=^\d)[.)](?= )",
    re.IGNORECASE,
)


def escaped(text: str) -> str:
    return _MARKUP.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), text)


def comparison_markdown(view: View) -> str:
    blocks = [f"# {escaped(view.title)}", f"**{escaped(view.sentence)}**"]
    for result in view.results:
        if result is not view.results[0]:
            blocks += [f"## {escaped(result.name)}", f"**{escaped(result.sentence)}**"]
        if result.cautions:
            blocks.append(escaped(" ".join(result.cautions)))
        blocks += [_table(each) for each in (result.answers, result.why, result.definitions) if each.rows]
    blocks += _list("Warnings", view.warnings)
    for table in (view.arms, view.tasks if len(view.tasks.rows) > 1 else None, view.tools, view.failures):
        if table and table.rows:
            blocks += [f"## {table.title}", _table(table)]
    blocks += _list("Setup and limits", [*view.setup, view.basis, *view.limits])
    blocks += [f"<details><summary>{view.runs.title}</summary>", _table(view.runs), "</details>"]
    return "\n\n".join(blocks) + "\n"


def _list(title: str, notes: list[str]) -> list[str]:
    return [f"## {title}", "\n".join(f"- {escaped(note)}" for note in notes)] if notes else []


def _table(table: Table) -> str:
    lines = [
        [escaped(title.replace("\n", " ")) for title in table.columns],
        ["---" if index < table.left else "--:" for index in range(len(table.columns))],
        *([_cell(cell, row.headline) for cell in row.cells] for row in table.rows),
    ]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def _cell(text: str, bold: bool) -> str:
    indent = "&emsp;" if text.startswith(" ") else ""
    return f"**{escaped(text.strip())}**" if bold and text.strip() else indent + escaped(text.strip())

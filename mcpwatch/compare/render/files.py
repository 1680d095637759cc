"""Save a comparison in the format that the file's name asks for."""

from pathlib import Path

from mcpwatch.compare.comparison import Comparison
from mcpwatch.compare.render.data import comparison_data, comparison_json
from mcpwatch.compare.render.markdown import comparison_markdown
from mcpwatch.compare.render.view import view_of
from mcpwatch.errors import UserError
from mcpwatch.report.snapshot import save, write_snapshot

SUFFIXES = (".html", ".md", ".json", ".toml")


def check_suffix(path: Path) -> str:
    if path.suffix.lower() not in SUFFIXES:
        raise UserError(f"Cannot tell a format from {path}. End its name with one of {', '.join(SUFFIXES)}.")
    return path.suffix.lower()


def write_comparison(path: Path, comparison: Comparison) -> None:
    match check_suffix(path):
        case ".html":
            from mcpwatch.compare.render.html import comparison_html  # Jinja is slow to import

            save(path, comparison_html(comparison))
        case ".md":
            save(path, comparison_markdown(view_of(comparison)))
        case ".json":
            save(path, comparison_json(comparison))
        case ".toml":
            write_snapshot(path, comparison.given_runs, comparison_data(comparison))

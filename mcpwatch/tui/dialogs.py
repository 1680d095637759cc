"""The small things that several screens can do: save, label, and change a setting."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mcpwatch.config import save_setting
from mcpwatch.errors import UserError
from mcpwatch.metrics.session import Metrics
from mcpwatch.model import Session
from mcpwatch.sessions.labels import save_labels
from mcpwatch.tui.base import BaseApp
from mcpwatch.tui.modals.form import FormScreen

if TYPE_CHECKING:
    from mcpwatch.compare.comparison import Comparison
    from mcpwatch.history.overview import Overview


def _new_file() -> Path:
    """In the working folder, under a name that nothing has yet."""
    base = f"mcpwatch-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path(f"{base}{f'-{count}' if count > 1 else ''}.toml").absolute() for count in range(1, 1000))
    return next(path for path in paths if not path.exists())


def save_snapshot(app: BaseApp, named: list[tuple[str | None, Metrics]]) -> None:
    """Each of the figures is a run, under the given arm or else its own."""
    from mcpwatch.metrics.summarize import summarize
    from mcpwatch.report.snapshot import write_snapshot

    runs = [summarize(metrics) for _, metrics in named]
    for run, (arm, _) in zip(runs, named, strict=True):
        run.arm = arm or run.arm
    _save(app, lambda path: write_snapshot(path, runs))


def save_comparison(app: BaseApp, comparison: "Comparison") -> None:
    """Every run of every arm, with the answers."""
    from mcpwatch.compare.render.files import write_comparison

    _save(app, lambda path: write_comparison(path, comparison))


def save_history(app: BaseApp, view: "Overview") -> None:
    from mcpwatch.history.data import save_table

    _save(app, lambda path: save_table(path, view.table, view.selection, app.store.config.tokenizer))


def _save(app: BaseApp, write: Callable[[Path], None]) -> None:
    try:
        write(path := _new_file())
    except UserError as error:
        app.notify_error(error)
    else:
        app.notify_info(f"Saved {path}")


def mark_dialog(app: BaseApp, session: Session) -> FormScreen:
    def save(values: dict[str, str]) -> None:
        values["verdict"] = values["verdict"].lower()
        if values["verdict"] not in ("pass", "fail", ""):
            raise UserError("The verdict is pass, fail, or empty.")
        save_labels(session, app.store.folder, values)

    fields = {name: getattr(session.labels, name) or "" for name in ("arm", "task", "run", "verdict")}
    words = "Sessions with the same arm are runs of one setup. The verdict is pass or fail."
    return FormScreen(f"Label {session.id}", words, fields, save)


def window_dialog(app: BaseApp) -> FormScreen:
    def save(values: dict[str, str]) -> None:
        digits = values["tokens"].lower().replace(",", "").replace("_", "")
        digits = digits.replace("k", "000").replace("m", "000000")
        if not (digits.isdecimal() and 0 < len(digits.lstrip("0")) < 12):
            raise UserError("Give a number of tokens, such as 200000 or 1M.")
        save_setting("context_window", int(digits))
        app.store.config = replace(app.store.config, context_window=int(digits))

    words = "The size of the model's context window. The menu is shown as a share of it."
    return FormScreen("Context window", words, {"tokens": str(app.store.config.context_window or "")}, save)

"""Choose the screen that suits what the user asked to replay."""

import os
from collections.abc import Sequence

from textual.screen import Screen

from mcpwatch.compare.arms import arms_of, load_arms, names_sessions_alone
from mcpwatch.compare.runs import Arm
from mcpwatch.sessions.store import SessionStore
from mcpwatch.tui.app import McpWatchApp
from mcpwatch.tui.screens.compare import CompareScreen
from mcpwatch.tui.screens.replay import ReplayScreen
from mcpwatch.tui.side_by_side.screen import SideBySideScreen
from mcpwatch.whatif.arms import with_what_ifs


def player(
    store: SessionStore, specs: Sequence[str], what_ifs: Sequence[str] = (), tokenizer: str | None = None
) -> McpWatchApp:
    if len(specs) == 1 and not what_ifs and names_sessions_alone(specs[0]) and not os.path.isdir(specs[0]):
        ref = store.find(specs)[0]  # read behind a progress bar, since it may be large
        return McpWatchApp(store, lambda: ReplayScreen(store.loader(ref)))
    if specs:
        arms = load_arms(store, specs, tokenizer)
    else:
        latest = store.session()
        arms = arms_of([(latest.labels.arm or "recorded", latest)])
    arms = with_what_ifs(store, arms, what_ifs)
    return McpWatchApp(store, lambda: screen_for(store, arms))


def screen_for(store: SessionStore, arms: list[Arm]) -> Screen[None]:
    runs = [run for arm in arms for run in arm.runs]
    if len(runs) == 1 and runs[0].session:
        return ReplayScreen(store.follow(runs[0].session))
    # A snapshot holds figures, not calls, and the runs of a single arm have nothing to stand beside.
    return (
        SideBySideScreen(arms) if len(arms) > 1 and any(run.session for run in runs) else CompareScreen(arms)
    )

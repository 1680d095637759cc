"""Choose the screen that suits what the user asked to replay."""

import os
from collections.abc import Sequence

from textual.screen import Screen

from mcpwatch.compare.runs import Arm
from mcpwatch.library.arms import load_arms, names_sessions_alone
from mcpwatch.library.follower import Follower
from mcpwatch.library.library import Library
from mcpwatch.tui.app import McpWatchApp
from mcpwatch.tui.screens.arms import ArmsScreen
from mcpwatch.tui.screens.compare import CompareScreen
from mcpwatch.tui.screens.replay import ReplayScreen


def player(library: Library, specs: Sequence[str], tokenizer: str | None = None) -> McpWatchApp:
    if not specs:
        follower = Follower.of(library, library.session())
        return McpWatchApp(library, lambda: ReplayScreen(follower))
    if len(specs) == 1 and names_sessions_alone(specs[0]) and not os.path.isdir(specs[0]):
        # Read behind a progress bar, since it may be large.
        entry = library.find(specs)[0]
        return McpWatchApp(library, lambda: ReplayScreen(Follower(library, entry)))
    arms = load_arms(library, specs, tokenizer)
    return McpWatchApp(library, lambda: screen_for(library, arms))


def screen_for(library: Library, arms: list[Arm]) -> Screen[None]:
    runs = [run for arm in arms for run in arm.runs]
    if len(runs) == 1 and runs[0].session:
        return ReplayScreen(Follower.of(library, runs[0].session))
    # A snapshot holds figures, not calls, and the runs of a single arm have nothing to stand beside.
    return ArmsScreen(arms) if len(arms) > 1 and any(run.session for run in runs) else CompareScreen(arms)

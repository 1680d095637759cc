"""Choose the screen that suits what the user asked to replay."""

import os
from collections.abc import Sequence

from textual.screen import Screen

from mcpwatch.compare.runs import Arm
from mcpwatch.library.arms import arms_of, load_arms, names_sessions_alone
from mcpwatch.library.follower import Follower
from mcpwatch.library.library import Library
from mcpwatch.library.what_if import with_what_ifs
from mcpwatch.tui.app import McpWatchApp
from mcpwatch.tui.screens.arms import ArmsScreen
from mcpwatch.tui.screens.compare import CompareScreen
from mcpwatch.tui.screens.replay import ReplayScreen


def player(
    library: Library, specs: Sequence[str], what_ifs: Sequence[str] = (), tokenizer: str | None = None
) -> McpWatchApp:
    if len(specs) == 1 and not what_ifs and names_sessions_alone(specs[0]) and not os.path.isdir(specs[0]):
        entry = library.find(specs)[0]  # read behind a progress bar, since it may be large
        return McpWatchApp(library, lambda: ReplayScreen(Follower(library, entry)))
    if specs:
        arms = load_arms(library, specs, tokenizer)
    else:
        latest = library.session()
        arms = arms_of([(latest.labels.arm or "recorded", latest)])
    arms = with_what_ifs(library, arms, what_ifs)
    return McpWatchApp(library, lambda: screen_for(library, arms))


def screen_for(library: Library, arms: list[Arm]) -> Screen[None]:
    runs = [run for arm in arms for run in arm.runs]
    if len(runs) == 1 and runs[0].session:
        return ReplayScreen(Follower.of(library, runs[0].session))
    # A snapshot holds figures, not calls, and the runs of a single arm have nothing to stand beside.
    return ArmsScreen(arms) if len(arms) > 1 and any(run.session for run in runs) else CompareScreen(arms)

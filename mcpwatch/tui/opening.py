"""Choose the screen that suits what the user asked to replay."""

import os
from collections.abc import Sequence

from mcpwatch.compare.arms import arms_of, load_arms, names_sessions_alone
from mcpwatch.sessions.store import SessionStore
from mcpwatch.tui.app import McpWatchApp
from mcpwatch.tui.screens.compare import screen_for
from mcpwatch.tui.screens.replay import ReplayScreen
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

"""Draw the manual's images from the real app, on the demo and a made-up month: python docs/screenshots.py"""

import asyncio
import os
import re
import sys
import tempfile
from pathlib import Path

from textual.app import App

from mcpwatch.demo.play import play
from mcpwatch.sessions.store import SessionStore
from mcpwatch.tui.app import history, monitor

IMAGES = Path(__file__).resolve().parent / "images"
SIZE = (140, 38)
KEYS = {"monitor": ["home", "down", "down", "down"], "context": ["6"], "arms": ["a", ">"]}


async def shoot(app: App[None], keys_by_name: dict[str, list[str]]) -> None:
    async with app.run_test(size=SIZE) as pilot:
        await pilot.pause(2)
        for name, keys in keys_by_name.items():
            for key in keys:
                await pilot.press(key)
                await pilot.pause(1)
            # Without the web fonts, so that viewing an image fetches nothing.
            picture = re.sub(r"@font-face \{.*?\}\s*", "", app.export_screenshot(), flags=re.DOTALL)
            picture = picture.replace("<svg ", '<svg xml:space="preserve" ', 1)
            fonts = "Fira Code, Menlo, Consolas, DejaVu Sans Mono, monospace"
            (IMAGES / f"{name}.svg").write_text(
                picture.replace("Fira Code, monospace", fonts), encoding="utf-8"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ.update(HOME=home, USERPROFILE=home, MCPWATCH_HOME=home)
        (project := Path(home, "shop")).mkdir()
        os.chdir(project)
        play(Path(home))
        asyncio.run(shoot(monitor(SessionStore(Path(home))), KEYS))
        sys.path.append(str(IMAGES.parents[1]))
        from tests.bench.history import ClaudeCodeChat, write_month

        write_month(Path(home), ClaudeCodeChat, megabytes=60)
        asyncio.run(shoot(history(SessionStore(Path(home, "month"))), {"history": ["home"] * 4}))
        os.chdir(IMAGES)

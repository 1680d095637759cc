"""Draw the manual's images from the real app, on the demo's recordings: python docs/screenshots.py"""

import asyncio
import os
import re
import tempfile
from pathlib import Path

from mcpwatch.demo.play import play
from mcpwatch.sessions.store import SessionStore
from mcpwatch.tui.app import monitor

IMAGES = Path(__file__).resolve().parent / "images"
SIZE = (132, 34)
KEYS = {"monitor": ["home", "down", "down", "down"], "menu": ["3"], "arms": ["a", ">"]}


async def shoot(folder: Path) -> None:
    app = monitor(SessionStore(folder))
    async with app.run_test(size=SIZE) as pilot:
        await pilot.pause(2)
        for name, keys in KEYS.items():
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
        asyncio.run(shoot(Path(home)))
        os.chdir(IMAGES)

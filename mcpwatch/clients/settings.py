"""Read a client's own settings, to learn which tools it keeps from the model."""

import contextlib
import json
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

from mcpwatch.jsontext import Json, as_object, as_plain_json

SLACK_SECONDS = 2  # some file systems round a file's time up


class SettingsScope(NamedTuple):
    """Which settings applied to a session."""

    cwd: str | None = None
    transcript: Path | None = None
    # When the session began. A file that changed later says nothing about it. None: as they are now.
    time: float | None = None

    def user_folder(self, default: Path, holding: str) -> Path:
        """The client's folder: the one above the transcript that has this file, or else the default."""
        above = self.transcript.absolute().parents if self.transcript else ()
        return next((folder for folder in list(above)[:5] if (folder / holding).is_file()), default)

    def read(self, user_files: list[Path], *project_files: str) -> list[Json]:
        """Those of the files that can be read, the user's first."""
        found = []
        for path in [*user_files, *(Path(self.cwd, name) for name in project_files if self.cwd)]:
            with contextlib.suppress(OSError, ValueError, RecursionError):
                if path.is_file() and (
                    self.time is None or path.stat().st_mtime <= self.time + SLACK_SECONDS
                ):
                    text = path.read_text(encoding="utf-8-sig")
                    parsed = (
                        tomllib.loads(text) if path.suffix == ".toml" else json.loads(as_plain_json(text))
                    )
                    found.append(as_object(parsed))
        return found


def merged(settings: list[Json], *keys: str) -> Json:
    """The object under these keys, with later files overriding earlier ones."""
    return {name: value for each in settings for name, value in as_object(each, *keys).items()}


def strings(value: Any) -> list[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []

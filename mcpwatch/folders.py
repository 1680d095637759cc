"""Where mcpwatch keeps things. The stdio tee imports this, so it uses `os` alone."""

import os


def data_folder(chosen: str | None = None) -> str:
    """The absolute data folder.

    XDG variables are ignored: some clients strip them from a server's environment, and the tee would
    then write where the monitor does not look.
    """
    return os.path.abspath(os.path.expanduser(chosen or os.environ.get("MCPWATCH_HOME") or "~/.mcpwatch"))


def make_private_folder(path: str | os.PathLike[str]) -> None:
    """Create the folder and any missing parents, each open to this user alone."""
    folder = os.path.abspath(path)
    parent = os.path.dirname(folder)
    if parent != folder and not os.path.exists(parent):
        make_private_folder(parent)
    os.makedirs(folder, 0o700, exist_ok=True)

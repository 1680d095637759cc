"""Read the other files that decide how a client treats a server: its settings and other config layers."""

import os
from collections.abc import Iterable
from pathlib import Path

from mcpwatch.errors import UserError
from mcpwatch.wrap import locations
from mcpwatch.wrap.clients import Client
from mcpwatch.wrap.config_file import Config, read_config
from mcpwatch.wrap.entries import table_at
from mcpwatch.wrap.servers import Server


class ClientFiles:
    """The clients' files as they are during one command. Each is read once."""

    def __init__(self) -> None:
        self._configs: dict[tuple[Path, str], Config] = {}
        self._found: dict[tuple[tuple[str, ...], str], list[Path]] = {}

    def read(self, path: Path, client: Client) -> Config:
        if (path, client.name) not in self._configs:
            self._configs[path, client.name] = read_config(path, client)
        return self._configs[path, client.name]

    def readable(self, paths: Iterable[Path], client: Client) -> list[Config]:
        """Skips a broken config, which `wrap` and `doctor` report on its own."""
        configs = []
        for path in paths:
            try:
                configs.append(self.read(path, client))
            except UserError:
                continue
        return configs

    def find(self, places: tuple[str, ...], client: Client) -> list[Path]:
        if (places, client.name) not in self._found:
            self._found[places, client.name] = list(locations.files_at(places, client))
        return self._found[places, client.name]

    def user_configs(self, client: Client) -> list[Config]:
        return self.readable(self.find(client.user_files, client), client)

    def settings_paths(self, client: Client, project: Path) -> list[Path]:
        """The client's settings files for a project, weakest first."""
        folders = reversed(locations.project_folders(project))
        in_project = (folder / name for folder in folders for name in client.project_settings)
        return [
            *self.find(client.user_settings, client),
            *filter(os.path.isfile, in_project),
            *self.find(client.managed_settings, client),
        ]

    def settings(self, client: Client, project: Path) -> list[Config]:
        return self.readable(self.settings_paths(client, project), client)

    def projects_of(self, server: Server) -> list[Path]:
        """The known folders in which the client would load this server."""
        # Claude Code and Codex list every folder that they have been used in.
        listed = (
            Path(folder)
            for config in self.user_configs(server.client)
            for folder in table_at(config.data, "projects")
        )
        inside = (each for each in listed if not server.project or each.is_relative_to(server.project))
        return list(dict.fromkeys([server.working_folder, *filter(os.path.isdir, inside)]))

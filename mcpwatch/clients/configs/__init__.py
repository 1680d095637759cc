"""The clients' MCP configs: finding them, reading their servers, and routing those through the tee."""

from mcpwatch.clients.configs.files import Config, find_configs, read_config
from mcpwatch.clients.configs.servers import Local, Remote, Server

__all__ = ["Config", "Local", "Remote", "Server", "find_configs", "read_config"]

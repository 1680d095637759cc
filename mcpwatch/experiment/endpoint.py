"""Where a model is, and which of the two APIs it speaks."""

import importlib.util
import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from mcpwatch.redact.commands import redact_url

# Each API is named after its library. With no base_url, requests go to its maker.
MAKERS = {
    "openai": ("https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_API_KEY"),
}
DEFAULT_RETRIES = 6


@dataclass(frozen=True)
class Endpoint:
    """It holds the name of the key's variable, never the key."""

    api: str
    base_url: str
    api_key_env: str | None
    retries: int = DEFAULT_RETRIES

    @property
    def key(self) -> str:
        return os.environ.get(self.api_key_env or "", "").strip()

    def __str__(self) -> str:
        key = f"the key in {self.api_key_env}" if self.api_key_env else "no key"
        return f"{redact_url(self.base_url)} ({self.api} API, {key})"

    def check(self) -> None:
        """Raise ValueError if no request could be made."""
        if self.api_key_env and not self.key:
            raise ValueError(f"the variable {self.api_key_env}, which should hold the API key, is not set")
        if not (self.key.isascii() and self.key.isprintable()):
            raise ValueError(f"the variable {self.api_key_env} holds characters that no API key has")
        if importlib.util.find_spec(self.api) is None:
            raise ValueError(
                "talking to a model needs the extra called agent. In mcpwatch's folder, run: pip install '.[agent]'"
            )


def endpoint_for(
    model: str, base_url: str | None, api_key_env: str | None, api: str | None, retries: int = DEFAULT_RETRIES
) -> Endpoint:
    """A key is sent to a `base_url` only if its variable is named. Raises ValueError."""
    url = re.sub(r"(/chat/completions|/messages)?/*$", "", (base_url or "").strip(), count=1)
    if api is None:
        names_anthropic = "anthropic" in f"{url} {api_key_env}".lower()
        is_claude = model.lower().startswith("claude") and not url.endswith("/v1")
        api = "anthropic" if names_anthropic or is_claude else "openai"
    if (api := api.strip().lower()) not in MAKERS:
        raise ValueError(f"api must be {' or '.join(MAKERS)}")
    if api_key_env and not re.fullmatch(r"[A-Za-z_]\w{0,63}", api_key_env):
        raise ValueError("api_key_env takes the name of a variable, such as OPENAI_API_KEY, and not the key")
    if not url:
        url, api_key_env = MAKERS[api][0], api_key_env or MAKERS[api][1]
    if not _is_http(url):
        raise ValueError("base_url must be an http:// or https:// address, such as http://127.0.0.1:8080/v1")
    return Endpoint(api, url.removesuffix("/v1") if api == "anthropic" else url, api_key_env or None, retries)


def _is_http(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return (
            parts.scheme in ("http", "https")
            and bool(parts.hostname)
            and parts.port != 0
            and url.isprintable()
        )
    except ValueError:
        return False

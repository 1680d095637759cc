"""Read `mcpwatch report --json`, and count tokens with no help from the package."""

import base64
import json
from functools import cache
from pathlib import Path
from unittest import mock

import tiktoken
from tiktoken_ext import openai_public

import mcpwatch
from tests.support.traffic import run


def reported(*arguments):
    return json.loads(run("report", "--json", *arguments).stdout)["sessions"]


def report(*arguments):
    (only,) = reported(*arguments)
    return only


def column(session, key):
    return [call[key] for call in session["calls"]]


def faults(session):
    return {fault["kind"]: fault["count"] for fault in session["faults"]}


@cache
def reference(name):
    """tiktoken's own definition of the encoding, on the shipped vocabulary if its hash is the expected one."""

    def load(_url, expected_hash):
        data = (Path(mcpwatch.__file__).parent / f"tokens/vocabulary/{name}.tiktoken").read_bytes()
        assert tiktoken.load.check_hash(data, expected_hash)
        return {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, data.splitlines())}

    with mock.patch.object(openai_public, "load_tiktoken_bpe", load):
        return tiktoken.Encoding(**getattr(openai_public, name)())


def tokens(text, name="o200k_base"):
    return len(reference(name).encode_ordinary(text))


def menu_tokens(tools):
    shown = [
        {"name": each["name"], "description": each["description"], "input_schema": each["inputSchema"]}
        for each in tools
    ]
    return tokens(json.dumps(shown, separators=(",", ":"), ensure_ascii=False))

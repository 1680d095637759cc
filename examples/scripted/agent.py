"""A scripted agent: there is no model. It answers three questions from whatever its server tells it."""

import argparse
import csv
import itertools
import json
import os
import random
import re
import subprocess


class Server:
    def __init__(self, entry):
        self.ids = itertools.count(1)
        self.process = subprocess.Popen(
            [entry["command"], *entry["args"]],
            env=os.environ | entry["env"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        about = {"name": "scripted-agent", "version": "1.0"}
        self.ask("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=about)
        self.send(method="notifications/initialized")
        self.ask("tools/list")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def ask(self, method, **params):
        self.send(id=next(self.ids), method=method, params=params)
        return json.loads(self.process.stdout.readline())["result"]


def stock(server, page_size):
    """Row by row, fetching a page only when it is needed."""
    for offset in itertools.count(0, page_size):
        result = server.ask("tools/call", name="list_stock", arguments={"offset": offset, "limit": page_size})
        text = result["content"][0]["text"]
        rows = json.loads(text) if text.startswith("[") else list(csv.DictReader(text.splitlines()))
        yield from rows
        if len(rows) < page_size:
            return


def answer(prompt, rows):
    if sku := re.search(r"sku (\d+)", prompt):
        return next((row["price_cents"] for row in rows if row["sku"] == sku[1]), "I cannot find it.")
    if "sold out" in prompt:
        return sum(row["quantity"] == "0" for row in rows)
    return sum(int(row["quantity"]) for row in rows)


parser = argparse.ArgumentParser()
parser.add_argument("mcp_config")
parser.add_argument("prompt")
parser.add_argument("--seed", help="varies the page size, as runs of a model vary")
options = parser.parse_args()
with open(options.mcp_config) as file:
    server = Server(json.load(file)["mcpServers"]["stock"])
print(answer(options.prompt, stock(server, random.Random(options.seed).randint(10, 20))))
server.process.communicate()

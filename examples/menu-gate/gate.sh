#!/bin/sh
# Fails when the server's menu is over 5% larger than in menu.toml. To accept a new menu, run this and
# commit the result:  mcpwatch probe -o menu.toml -- python server.py
set -e
cd "$(dirname "$0")"

mcpwatch probe -- python server.py
mcpwatch check --against menu.toml

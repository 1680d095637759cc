"""A decoder for `terse proxy` (pip install terse-mcp), for results that have one block of text."""

import json
import sys

from terse import text_diff, transforms

previous = {}  # the last decoded text of each tool

for line in sys.stdin:
    hop = json.loads(line)
    if "result" not in hop or hop["result"].get("isError"):
        print(line, end="")
        continue
    text = hop["result"]["content"][-1]["text"]  # once in a session, a primer comes before it
    if text.startswith('{"__terse_diff__"'):
        text = json.dumps(transforms.diff_decode(json.loads(previous[hop["tool"]]), json.loads(text)))
    elif text.startswith('{"__terse_textdiff__"'):
        text = text_diff.text_diff_decode(previous[hop["tool"]], json.loads(text))
    elif "__terse_" in text:
        text = json.dumps(transforms.decompress(text))
    previous[hop["tool"]] = text
    print(json.dumps(text))

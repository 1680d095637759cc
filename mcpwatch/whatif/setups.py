"""The setups that a recorded workload can be repriced under. The command line imports this, so it imports nothing."""

SETUPS = {
    "used-tools": "List only the tools that were called.",
    "compact": "List a signature and one sentence for each tool.",
    "no-descriptions": "List no descriptions: the most that trimming them could save.",
    "no-schemas": "List no input schemas: the most that trimming them could save.",
    "deferred": "List names and a search tool, and charge for each search.",
    "minified": "Send JSON results without white space.",
    "diffs": "Send repeated results as lossless diffs, with a full result after every five.",
}
RESULT_SETUPS = ("minified", "diffs")  # the others change the menu

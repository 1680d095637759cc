"""score.py TASK ANSWER_FILE: exit 0 if the answer agrees with the workspace's stock.csv."""

import csv
import sys

task, answer_file = sys.argv[1:]
with open("stock.csv", newline="") as file:
    stock = {row["sku"]: row for row in csv.DictReader(file)}
quantities = [int(row["quantity"]) for row in stock.values()]
right = {"price": stock["1004"]["price_cents"], "total": sum(quantities), "sold-out": quantities.count(0)}[
    task
]
with open(answer_file) as file:
    given = file.read().strip()
print(f"expected {right}, got {given}")
sys.exit(given != str(right))

"""A million messages through the tee with the monitor attached: python -m tests.bench.soak"""

import time

from tests.bench.harness import clean_home
from tests.support.soak import Soak

with clean_home() as home:
    started = time.monotonic()
    soak = Soak(home / ".mcpwatch", seed=7).run(calls=500_000, checkpoints=8)
    print(f"{soak.sent * 2:,} messages in {time.monotonic() - started:.0f} s: {dict(soak.outcomes)}")
    for calls, size in soak.memory:
        print(f"{calls:>9,} calls agree; the monitor holds {size / 1e6:,.0f} MB")
    (first_calls, first_size), (last_calls, last_size) = soak.memory[1], soak.memory[-1]
    print(f"{(last_size - first_size) / (last_calls - first_calls):,.0f} bytes a call")

import sys

import pytest


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal and resource limits")
def test_a_short_soak(data):
    from tests.support.soak import Soak

    soak = Soak(data, seed=1).run(calls=3_000, checkpoints=3)
    assert (len(soak.memory), soak.outcomes["infrastructure"], soak.retries > 100) == (3, 1, True)

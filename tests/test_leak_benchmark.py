import platform

import numpy as np
import pytest

from benchmarks import leaks


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it reads glibc's heap")
def test_a_planted_leak_shows_in_its_gauges(monkeypatch):
    lost = []
    monkeypatch.setattr(leaks, "SIDES", [20, 30])
    monkeypatch.setitem(leaks.CALLS, lambda x, h: lost.append([np.ones(100) for _ in range(200)]), 100)
    result = leaks.alone(calls=100)
    assert {"Python objects", "heap"} <= {figure.name for figure in result.figures if not figure.met}
    assert result.error.met

"""Every row of the tables in docs/migrating.md."""

import re

import numpy as np
import pytest

from tests.manual.pages import PAGES, blocks

PAGE = PAGES["migrating.md"].read_text()
ROWS = re.findall(r"^\| `(.+)` \| `(.+)` \|$", PAGE, re.MULTILINE)


@pytest.fixture(scope="module")
def names():
    pytest.importorskip("astropy")
    exec(blocks("migrating.md", "python")[0].text, defined := {})
    return defined


def test_no_row_is_missed():
    assert len(ROWS) == PAGE.count("\n| `") > 20


@pytest.mark.parametrize(("theirs", "ours"), ROWS, ids=[theirs for theirs, _ in ROWS])
def test_both_calls_give_the_same(theirs, ours, names):
    np.testing.assert_allclose(eval(ours, names), eval(theirs, names), rtol=0, atol=1e-9, strict=True)

"""Plain pytest skips the tests marked `mpi`; this runs them under mpiexec."""

import pytest

from tests.launching import run_python

# Each test runs on 2 or on 3 ranks. Four add grids of two axes, which mean little to the slow jobs on files.
SELECTIONS = {2: "--half=0", 3: "--half=1", 4: "--ignore=tests/jobs"}
OPTIONS = "--with-mpi -m mpi -q -p no:cacheprovider --timeout=200 --timeout-method=thread"


@pytest.mark.parametrize("ranks", SELECTIONS)
def test_on_ranks(ranks):
    done = run_python("-m", "pytest", "tests", *OPTIONS.split(), SELECTIONS[ranks], ranks=ranks, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr

"""The first seeds of the differential run, alone and on ranks."""

import pytest

import distconv
from tests.cases import examples
from tests.differential import verdicts
from tests.differential.problems import problem_of
from tests.differential.runs import attempt


def assert_all_right(seeds):
    assert [seed for seed in seeds if not attempt(seed, 1, distconv.world())] == []


def test_alone():
    assert_all_right(range(examples(100)))


@pytest.mark.mpi
def test_on_ranks():
    assert_all_right(range(100, 100 + examples(15)))


def test_one_wrong_output_is_noticed(monkeypatch):
    def slipped(problem, team, computed=verdicts.computed):
        y = computed(problem, team)
        y.flat[-1] += 0.1
        return y

    monkeypatch.setattr(verdicts, "computed", slipped)
    with pytest.raises(AssertionError, match="the error is"):
        verdicts.check(problem_of(0), distconv.world())

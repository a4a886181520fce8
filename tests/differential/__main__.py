"""Check the problems of a range of seeds against direct sums: alone, or under mpiexec on all its ranks.

$DISTCONV_DEVICE chooses the device. A problem depends on its seed, on --alike, on the kind of device and
on the number of ranks.
"""

import argparse
import functools
import multiprocessing
import sys
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

import distconv
from tests.differential.problems import problem_of
from tests.differential.verdicts import Verdict, check


def attempt(seed, alike):
    """None if it fails, which it says at once."""
    team = distconv.world()
    problem = problem_of(seed, team.size, team.device != "cpu", alike)
    try:
        return check(problem, team)
    except Exception as error:
        is_local = team.size > 1 and not isinstance(error, distconv.Error | AssertionError)
        if team.rank == 0 or is_local:
            launcher = f"mpiexec -n {team.size} " * (team.size > 1)
            command = f"DISTCONV_DEVICE={team.device.partition(':')[0]} {launcher}python -m {__package__}"
            details = error if isinstance(error, AssertionError) else traceback.format_exc(-4)
            print(f"FAILED: {command} {seed} --alike {alike}\n{problem}\n{details}\n", flush=True)
        if is_local:
            raise  # the other ranks may be waiting for this one
        return None


def seed_range(text):
    first, _, stop = text.partition(":")
    return range(int(first), int(stop or int(first) + 1))


def main():
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("seeds", type=seed_range, help="one seed, or FIRST:STOP")
    parser.add_argument("--alike", type=int, default=1, help="so many seeds in a row share their shapes")
    parser.add_argument("--processes", type=int, default=1, help="share out the seeds; not under mpiexec")
    arguments = parser.parse_args()
    run, began = functools.partial(attempt, alike=arguments.alike), time.perf_counter()
    if arguments.processes > 1:
        with ProcessPoolExecutor(arguments.processes, multiprocessing.get_context("spawn")) as pool:
            verdicts = list(pool.map(run, arguments.seeds, chunksize=arguments.alike))
    else:
        verdicts = list(map(run, arguments.seeds))
        if distconv.world().rank:
            return 0

    passed: dict[int, Verdict] = {s: v for s, v in zip(arguments.seeds, verdicts, strict=True) if v}
    for kind, count in sorted(Counter(k for verdict in passed.values() for k in verdict.reached).items()):
        print(f"{count:7} {kind}")
    print(f"{len(passed)} of {len(verdicts)} problems are right, in {time.perf_counter() - began:.0f} s")
    if passed:
        worst = max(passed, key=lambda seed: passed[seed].share)
        print(f"The largest error is {passed[worst].share:.2f} of its bound, for seed {worst}")
    return int(len(passed) < len(verdicts))


if __name__ == "__main__":
    sys.exit(main())

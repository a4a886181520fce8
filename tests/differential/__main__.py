"""Check the problems of a range of seeds against direct sums: alone, or under mpiexec on all its ranks.

$DISTCONV_DEVICE chooses the device. A problem depends on its seed, on --alike, on the kind of device and
on the number of ranks.
"""

import argparse
import math
import sys
import time
from collections import Counter

import distconv
from tests.differential.runs import batches

PROGRESS_SECONDS = 10


def standing(verdicts, seconds):
    failed = sorted(seed for seed, verdict in verdicts.items() if not verdict)
    return f"{len(verdicts) - len(failed)} right after {seconds:.0f} s; failed: {failed or 'none'}"


def summarise(verdicts):
    passed = {seed: verdict for seed, verdict in verdicts.items() if verdict}
    for kind, count in sorted(Counter(k for verdict in passed.values() for k in verdict.reached).items()):
        print(f"{count:7} {kind}")
    if passed:
        worst = max(passed, key=lambda seed: passed[seed].share)
        print(f"The largest error is {passed[worst].share:.2f} of its bound, for seed {worst}")


def seed_range(text):
    first, _, stop = text.partition(":")
    return range(int(first), int(stop or int(first) + 1))


def main():
    parser = argparse.ArgumentParser(f"python -m {__package__}", description=__doc__)
    parser.add_argument("seeds", type=seed_range, help="one seed, or FIRST:STOP")
    parser.add_argument("--alike", type=int, default=1, help="so many seeds in a row share their shapes")
    parser.add_argument("--processes", type=int, default=1, help="share out the seeds; not under mpiexec")
    parser.add_argument("--seconds", type=float, default=math.inf, help="begin no problem after that")
    asked = parser.parse_args()
    speaks = asked.processes > 1 or distconv.world().rank == 0
    began = spoke = time.time()
    verdicts = {}
    for batch in batches(asked.seeds, asked.alike, began + asked.seconds, asked.processes):
        verdicts |= batch
        if speaks and time.time() > spoke + PROGRESS_SECONDS:
            spoke = time.time()
            print(standing(verdicts, spoke - began), flush=True)
    if not speaks:
        return 0
    summarise(verdicts)
    print(f"Of {len(asked.seeds)} problems, {standing(verdicts, time.time() - began)}")
    return int(not all(verdicts.values()))


if __name__ == "__main__":
    sys.exit(main())

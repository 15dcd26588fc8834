"""Runs many seeds, or replays one: `python -m wiresum.testbed.simulator.campaign`."""

import argparse
import gc
import sys
import time
from collections import Counter

from wiresum.testbed.simulator.campaign import ACTIONS, run_seed

_MOST_FAILURES = 20
_PROGRESS_SEEDS = 5000


def _sweep(seeds: range) -> bool:
    totals: Counter[str] = Counter()
    ran = failures = 0
    gc.disable()
    for ran, seed in enumerate(seeds, 1):
        try:
            verdict = run_seed(seed)
        except Exception as error:
            error.add_note(f"in seed {seed}")
            raise
        gc.collect(0)  # All that a seed made is young, so this one cheap pass frees it.
        totals.update(verdict.counts)
        if verdict.problems:
            failures += 1
            print(f"seed {seed}: {verdict.problems[0]}", flush=True)
        if failures == _MOST_FAILURES:
            break
        if ran % _PROGRESS_SEEDS == 0:
            print(f"{ran:,} seeds in {time.process_time():.0f} s of CPU time", file=sys.stderr)
    for action in ACTIONS:
        print(f"{action:44}{totals[action]:>14,}{'' if totals[action] else '  NEVER'}")
    print(
        f"{ran - failures:,} of {ran:,} seeds passed: {totals['wire: frames']:,} simulated "
        f"packet hops in {time.process_time():.0f} s of CPU time"
    )
    if failures:
        print("--replay SEED prints a seed's trace")
    return not failures and all(totals[action] for action in ACTIONS)


def _replay(seed: int) -> bool:
    verdict = run_seed(seed, traces=True)
    print(*verdict.trace, *(verdict.problems or ["passed"]), sep="\n")
    return not verdict.problems


def _natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number")
    return int(text)


def main() -> None:
    """Exits with status 1 if a seed fails, or if some action never happened."""
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}")
    parser.add_argument("--seeds", type=_natural, default=100_000, help="how many to run")
    parser.add_argument("--first", type=_natural, default=0, help="the first seed")
    parser.add_argument("--replay", type=_natural, metavar="SEED", help="print one seed's trace")
    options = parser.parse_args()
    if options.replay is not None:
        sys.exit(not _replay(options.replay))
    sys.exit(not _sweep(range(options.first, options.first + options.seeds)))


if __name__ == "__main__":
    main()

"""Runs many more seeds of the simulation than the tests do, on every core."""

import argparse
import traceback
from functools import partial
from multiprocessing import Pool

from tests.cluster import test_simulated
from tests.simulation import world


def failure(simulate, seed):
    try:
        simulate(seed)
    except Exception:
        return f"seed {seed}:\n{traceback.format_exc()}"
    return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--cluster", action="store_true")
    options = parser.parse_args()
    run, failed = partial(failure, (test_simulated if options.cluster else world).simulate), 0
    with Pool() as pool:
        seeds = range(options.first, options.first + options.seeds)
        for report in filter(None, pool.imap_unordered(run, seeds, chunksize=10)):
            print(report, flush=True)
            failed += 1
    print(f"{options.seeds - failed} passed, {failed} failed")
    raise SystemExit(bool(failed))

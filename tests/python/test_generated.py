"""Generated models under generated schedules get the unsplit model's gradients.

To search further than the first seeds:  python tests/python/test_generated.py SECONDS [FIRST_SEED]
"""

import collections
import sys
import time

import torch.distributed as dist
from generator import try_seed
from rank_pool import results_on_ranks

SOUND = {"equal", "refused", "skipped"}


def outcomes_of(seeds):
    """Even seeds run on both ranks, and odd ones on one. Each rank gives the outcomes of all."""
    outcomes = {}
    alone, _ = dist.new_subgroups(1)
    both = dist.new_group()
    for seed in seeds:
        if seed % 2 == 1:
            outcome = try_seed(seed, alone) if seed // 2 % 2 == dist.get_rank() else None
            outcomes[seed] = [outcome]
            continue
        outcomes[seed] = [None, None]
        dist.all_gather_object(outcomes[seed], try_seed(seed, both))
        if set(outcomes[seed]) - {"equal", "skipped"}:  # A failed step spends its group.
            dist.destroy_process_group(both)
            both = dist.new_group()
    dist.destroy_process_group(both)
    return outcomes


def search(seeds):
    """Gives how many cases had each sound outcome, and the faults by seed."""
    tally, faults = collections.Counter(), {}
    first, second = results_on_ranks(2, outcomes_of, seeds=seeds)
    for seed in seeds:
        outcomes = {*first[seed], *second[seed]} - {None}
        if outcomes <= SOUND:
            tally[max(outcomes)] += 1
        else:
            faults[seed] = sorted(outcomes - SOUND)
    return tally, faults


def test_generated_models_get_the_unsplit_gradients():
    tally, faults = search(range(400))
    assert not faults
    assert tally["equal"] > 250


if __name__ == "__main__":
    deadline = time.monotonic() + float(sys.argv[1])
    start = int(sys.argv[2]) if len(sys.argv) > 2 else 0
    total = collections.Counter()
    while time.monotonic() < deadline:
        tally, faults = search(range(start, start := start + 200))
        for seed, outcomes in faults.items():
            print(f"seed {seed}: {' | '.join(outcomes)}"[:400], flush=True)
        total += tally + collections.Counter(faulty=len(faults))
    print(f"up to seed {start}:", ", ".join(f"{count} {kind}" for kind, count in total.items()))
    sys.exit(total["faulty"] > 0)

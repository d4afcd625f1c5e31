"""Times real steps of a chosen pipeline.

Simulation ranks the cuts well, but leaves out the allocator, data parallelism, and ranks that slow
each other down. A few real steps include all that, and show at once that the choice runs.
"""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from schedc.pipelining.splitting.batch import Batch
from schedc.pipelining.splitting.pipeline import SplitModel
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.team import Team

#: The first connects the ranks and allocates, so it does not count.
_STEPS = 4


@contextmanager
def leaving_no_trace(pipeline: SplitModel, subject: Subject) -> Iterator[None]:
    """Within it there are no gradients at first. Afterwards they, the buffers and the random state
    are as they were."""
    gradients = {parameter: parameter.grad for parameter in pipeline.parameters()}
    pipeline.zero_grad()
    with subject.weights.keeping_state():
        yield
    for weight, gradient in gradients.items():
        weight.grad = gradient


def rehearse(
    pipeline: SplitModel, batch: Batch, team: Team, report: Callable[[str], None]
) -> float:
    """The seconds of a step."""
    seconds = []
    for number in range(1, _STEPS + 1):
        report(f"timing step {number} of {_STEPS}")
        pipeline.zero_grad()
        team.on_all(pipeline.schedule.synchronize)
        start = time.perf_counter()
        pipeline.step(**batch.inputs)
        team.on_all(pipeline.schedule.synchronize)
        seconds.append(time.perf_counter() - start)
    return team.on_first(lambda: statistics.median(seconds[1:]))

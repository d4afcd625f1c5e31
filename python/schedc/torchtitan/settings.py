"""Reads torchtitan's settings, whose names differ between 0.3 and 0.4."""

import warnings
from dataclasses import dataclass
from typing import Any

from schedc.pipelining import get_schedule_class

#: The names of the modules of each stage.
Split = list[list[str]]


@dataclass(frozen=True)
class Settings:
    """The two sections of a trainer's configuration that shape the pipeline."""

    parallelism: Any
    training: Any

    @property
    def is_0_3(self) -> bool:
        return hasattr(self.parallelism, "pipeline_parallel_microbatch_size")

    @property
    def ranks(self) -> int:
        return int(self.parallelism.pipeline_parallel_degree)

    @property
    def microbatches(self) -> int:
        if self.is_0_3:
            size = self.parallelism.pipeline_parallel_microbatch_size
            return int(self.training.local_batch_size // size)
        return int(self.parallelism.num_pp_microbatches)

    @property
    def split_field(self) -> str:
        return ("" if self.is_0_3 else "pipeline_parallel_") + "module_fqns_per_model_part"

    @property
    def split(self) -> Split | None:
        """None if torchtitan is to make one."""
        given: Split | None = getattr(self.parallelism, self.split_field)
        return given

    @property
    def end_weights(self) -> tuple[int, int]:
        """How many layers the embedding and the head each count for."""
        return (
            self.parallelism.pipeline_parallel_first_stage_less_layers,
            self.parallelism.pipeline_parallel_last_stage_less_layers,
        )

    def own_source(self) -> str:
        """The schedule that torchtitan itself would run."""
        name = self.parallelism.pipeline_parallel_schedule
        source = self.parallelism.pipeline_parallel_schedule_csv or get_schedule_class(name).source
        if source is None:
            raise ValueError(
                f"parallelism.pipeline_parallel_schedule is {name!r}, which has no order of its "
                "own: name another, or give a schedule"
            )
        return str(source)

    def schedule_options(self, most_chunks: int) -> dict[str, Any]:
        """The arguments of `Schedule` that stand for settings."""
        if self.is_0_3:
            return {}
        return {"gathered_stages": self.parallelism.pp_max_unsharded_active_stages or most_chunks}

    def refuse_cuda_graphs(self) -> None:
        """With a pipeline, 0.3 refuses them itself."""
        if not self.is_0_3 and not self.training.disable_cuda_graphs:
            raise ValueError(
                "torchtitan would capture the step in a CUDA graph, in which schedc's step cannot "
                "run: set training.disable_cuda_graphs = True"
            )

    def warn_of_ignored(self) -> None:
        """These tune PyTorch's runtime, and change no result."""
        for name, harmless, reason in _IGNORED:
            value = getattr(self.parallelism, name, harmless[0])
            if value not in harmless:
                warnings.warn(
                    f"parallelism.{name} = {value!r} has no effect under schedc: {reason}",
                    stacklevel=2,
                )


_IGNORED: list[tuple[str, tuple[object, ...], str]] = [
    (
        "fsdp_reshard_after_forward",
        ("default", "never"),
        "a stage is gathered as a whole, so use more stages and `gathered_stages` to save memory",
    ),
    ("pp_num_unshard_lookahead_factor", ("auto", "full"), "the program places the gathers"),
    ("pipeline_parallel_max_outstanding_sends", (None,), "the program places the transfers"),
]

"""Has torchtitan cut the model into the stages of any schedule, each on its rank.

torchtitan takes the count and the places of the stages from the name of a PyTorch schedule, and
then builds that schedule. So it is given a copy of its settings with a stand-in: a schedule that
is placed as wanted, and that takes any number of microbatches.
"""

import copy
import json
import math
import warnings
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import torch

from schedc.errors import Error
from schedc.pipelining.source import Source, checked_in, origin_for
from schedc.schedule import prove
from schedc.torchtitan.settings import Settings, Split

_V_SCHEDULE = "ZBVZeroBubble"


class Placement:
    """The stages of a schedule that torchtitan can train with. Any other is refused."""

    def __init__(
        self,
        source: Source,
        settings: Settings,
        model_config: Any,
        chunks: int | None,
        params: Mapping[str, int] | None,
    ) -> None:
        self._settings = settings
        #: The Hugging Face models of torchtitan's experiments have only the count.
        self._layers = (
            len(model_config.layers) if hasattr(model_config, "layers") else model_config.n_layers
        )
        ranks, microbatches = settings.ranks, settings.microbatches
        stages, setting = self._stages_in_settings()
        if chunks is None and stages is not None and stages % ranks == 0:
            chunks = stages // ranks
        try:
            checked = checked_in(source) or prove(
                origin_for(source, params, None, None), ranks, microbatches, chunks
            )
        except Error as error:
            asked = f"{ranks} ranks and {microbatches} microbatches"
            asked += f", and {stages} stages by {setting}" if stages else ""
            raise Error(error.code, f"{error}\n  note: torchtitan is set to {asked}") from None
        if (checked.ranks, checked.microbatches) != (ranks, microbatches):
            raise ValueError(
                f"the schedule is for {checked.ranks} ranks and {checked.microbatches} "
                f"microbatches, but torchtitan is set to {ranks} and {microbatches}"
            )
        if stages not in (None, checked.stages):
            raise ValueError(
                f"the schedule has {checked.stages} stages, but {setting} makes {stages}: "
                "change it, or set it to None"
            )
        program = json.loads(checked.compile())
        steps = [step for rank in program["ranks"] for step in rank["instructions"]]
        ops = {step["op"] for step in steps}
        _refuse_features(program, ops)
        self.splits_backward = "W" in ops
        self.stages = checked.stages
        self.recomputed_stages = {step["stage"] for step in steps if step["op"] == "R"}
        self.stages_by_rank = [checked.stages_of(rank) for rank in range(ranks)]
        self._rank_with_loss = checked.rank_of_stage[-1]

    def most_chunks(self) -> int:
        return max(len(own) for own in self.stages_by_rank)

    def stand_in(self) -> Any:
        """The `parallelism` for torchtitan's own function. The first of the stages that it makes
        on a rank have the modules of `stages_by_rank`. Any after those are empty."""
        settings = self._settings
        parallelism = copy.copy(settings.parallelism)
        parallelism.pipeline_parallel_schedule = self._name()
        parallelism.pipeline_parallel_schedule_csv = ""
        parallelism.pipeline_parallel_layers_per_stage = None
        if not (self._is_loop() or self._is_v()):
            setattr(parallelism, settings.split_field, self._dealt_as_loop())
        elif settings.split is None:
            # The model's own function then makes the split, and may add modules of its own.
            # No whole number of layers gives some counts of stages, but a fraction does.
            per_stage = Fraction(self._weighted_layers(), self.stages)
            parallelism.pipeline_parallel_layers_per_stage = per_stage
        return parallelism

    def stand_in_stages(self, rank: int) -> list[int]:
        """The numbers that torchtitan gives those stages."""
        if self._is_v():
            return self.stages_by_rank[rank]
        return [rank + chunk * self._settings.ranks for chunk in range(self.most_chunks())]

    def name_for_metrics(self) -> str:
        """A `pipeline_parallel_schedule` under which the rank with the loss logs, if any is."""
        return _V_SCHEDULE if self._rank_with_loss == 0 else "LoopedBFS"

    def warn_if_loss_is_not_logged(self) -> None:
        name = self._settings.parallelism.pipeline_parallel_schedule
        is_v = (
            name == _V_SCHEDULE
            if self._settings.is_0_3
            else name.lower() in (_V_SCHEDULE.lower(), "dualpipev")
        )
        last_rank = self._settings.ranks - 1
        logging_rank = 0 if is_v else last_rank
        if logging_rank == self._rank_with_loss:
            return
        way_out = (
            f"set parallelism.pipeline_parallel_schedule = {self.name_for_metrics()!r}"
            if self._rank_with_loss in (0, last_rank)
            else "put the last stage on the first or the last rank"
        )
        warnings.warn(
            f"the loss is on pipeline rank {self._rank_with_loss}, but torchtitan saves the "
            f"metrics of rank {logging_rank}: {way_out}, or set metrics.save_for_all_ranks",
            stacklevel=2,
        )

    def _stages_in_settings(self) -> tuple[int | None, str]:
        """The count that the settings ask for, if they do, and the setting."""
        settings = self._settings
        if settings.split is not None:
            return len(settings.split), f"parallelism.{settings.split_field}"
        per_stage = settings.parallelism.pipeline_parallel_layers_per_stage
        stages = None if per_stage is None else math.ceil(self._weighted_layers() / per_stage)
        return stages, "parallelism.pipeline_parallel_layers_per_stage"

    def _weighted_layers(self) -> int:
        return int(self._layers + sum(self._settings.end_weights))

    def _is_loop(self) -> bool:
        ranks = self._settings.ranks
        loop = [list(range(rank, self.stages, ranks)) for rank in range(ranks)]
        return self.stages % ranks == 0 and self.stages_by_rank == loop

    def _is_v(self) -> bool:
        v = [[rank, self.stages - 1 - rank] for rank in range(self._settings.ranks)]
        return self.stages_by_rank == v

    def _name(self) -> str:
        if self._is_v():
            return _V_SCHEDULE
        return "GPipe" if self.most_chunks() == 1 else "LoopedBFS"

    def _dealt_as_loop(self) -> Split:
        """The split, in the order in which a loop over the ranks hands each its own stages."""
        from torchtitan.distributed.pipeline_parallel import _generate_llm_fqn_per_model_part

        split = self._settings.split or _generate_llm_fqn_per_model_part(
            self.stages, self._layers, *self._settings.end_weights
        )
        return [
            split[own[chunk]] if chunk < len(own) else []
            for chunk in range(self.most_chunks())
            for own in self.stages_by_rank
        ]


def _refuse_features(program: Mapping[str, Any], ops: set[str]) -> None:
    if "copies" in program:
        raise NotImplementedError(
            "the schedule has copies of stages, which torchtitan would initialise, clip and save "
            "as if they were different weights: use one without, such as dualpipe-v"
        )
    if "edges" in program:
        raise NotImplementedError(
            "the schedule's stages form a graph, but torchtitan cuts a model into a chain: "
            "use a schedule without `edge`"
        )
    if not ops & {"B", "I"}:
        raise ValueError(
            "the schedule has no backward, so it cannot train: use one that has, "
            "whose forwards also serve torchtitan's validation"
        )


def check_split(model: torch.nn.Module, split: Split, field: str) -> None:
    """torchtitan passes over a name that it does not know, and drops what no stage names."""
    modules = {}
    for name, child in model.named_children():
        if isinstance(child, torch.nn.ModuleDict | torch.nn.ModuleList):
            modules.update({f"{name}.{key}": member for key, member in child.named_children()})
        else:
            modules[name] = child
    named = [name for stage in split for name in dict.fromkeys(stage)]
    unknown = [name for name in named if name not in modules]
    for name, module in modules.items():
        if named.count(name) != 1 and next(module.parameters(), None) is not None:
            raise ValueError(
                f"the module {name!r} is in {named.count(name)} stages: "
                f"name it in exactly one in parallelism.{field}"
                + (f", where {unknown} name nothing in this model" if unknown else "")
            )

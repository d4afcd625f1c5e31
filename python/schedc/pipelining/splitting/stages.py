"""Makes a rank's stages of a cut model, with their ties and their replicas."""

from collections import Counter
from typing import Literal, TypeAlias

import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.nn.parallel import DistributedDataParallel

from schedc.pipelining.splitting.dataflow import Dataflow
from schedc.pipelining.splitting.segment import Segment
from schedc.pipelining.splitting.subject import Subject
from schedc.pipelining.splitting.team import Team
from schedc.pipelining.stage import PipelineStage

DataParallel: TypeAlias = Literal["ddp", "fsdp"]


class Share:
    """What one rank holds of a model."""

    def __init__(
        self, subject: Subject, flow: Dataflow, cut: list[int], rank_of_stage: list[int], team: Team
    ) -> None:
        self._subject, self._flow, self._team = subject, flow, team
        spans = flow.spans_of(cut)
        #: For all stages.
        self.weights_of = subject.weights_by_span(flow, spans)
        self.stages = [stage for stage, rank in enumerate(rank_of_stage) if rank == team.rank]
        self.weights = set().union(*(self.weights_of[stage] for stage in self.stages))
        calls = [flow.calls[span.start : span.stop] for span in spans]
        self._units = {s: list(dict.fromkeys(call.unit for call in calls[s])) for s in self.stages}
        self.units = {unit for own in self._units.values() for unit in own}
        self.others_units = {call.unit for call in flow.calls} - self.units
        holders = Counter(name for names in self.weights_of for name in names)
        self._tied = {name for name, count in holders.items() if count > 1}
        self._segments = {s: Segment(subject, s, self._units[s]) for s in self.stages}
        self._sharded: set[str] = set()

    def shard(self) -> None:
        """A weight that is read outside its unit stays whole: FSDP would not gather it there."""
        weights, mesh = self._subject.weights, self._team.replica_mesh
        for name in sorted(self.weights):  # Unlike DDP, FSDP takes the replicas to be equal.
            dist.broadcast(weights[name].detach(), group=self._team.replicas, group_src=0)
        users = Counter(name for unit in self._subject.units.names for name in weights.within(unit))
        for stage, segment in self._segments.items():
            own = {name for name in weights.within(segment) if users[name] == 1}
            own -= self._tied | self._flow.borrowed
            whole = {weights[name] for name in weights.within(segment) - own}
            for unit in self._units[stage]:
                if weights.within(unit) & own:
                    fully_shard(unit, mesh=mesh, ignored_params=whole)
            fully_shard(segment, mesh=mesh, ignored_params=whole)
            self._sharded |= own

    def is_sharded(self) -> bool:
        return any(isinstance(segment, FSDPModule) for segment in self._segments.values())

    def make_stages(self) -> list[PipelineStage]:
        weights, team, stages = self._subject.weights, self._team, []
        for stage, segment in self._segments.items():
            names = sorted(self.weights_of[stage] - self._sharded)
            segment.whole = nn.ParameterList(weights[name] for name in names)
            if team.replicas and any(weight.requires_grad for weight in segment.whole):
                # It is never called. The runtime takes the averaging over from it.
                segment.whole = DistributedDataParallel(segment.whole, process_group=team.replicas)
            tied = {name: weights[name] for name in names if name in self._tied}
            stages.append(
                PipelineStage(
                    segment, stage, len(self.weights_of), team.device, group=team.group, tied=tied
                )
            )
        return stages

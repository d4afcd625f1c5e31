"""What `split` takes from a plan, and the plans that it cannot follow."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from torch import nn

from schedc.errors import Error
from schedc.pipelining.splitting.orders import Order, order_of, verbs_in
from schedc.pipelining.splitting.stages import DataParallel
from schedc.pipelining.splitting.team import Team
from schedc.plans import ScheduledRun
from schedc.schedule import CheckedSchedule, StrPath, check

#: A result of `schedc.plan` or `schedc.estimate`, or the folder of `schedc plan -o`.
PlanSource: TypeAlias = ScheduledRun | StrPath

_FORMAT, _VERSION = "schedc-plan", 1
#: The fields that are read, with their types.
_KINDS = {
    **dict.fromkeys(["tp", "cp", "ep", "dp", "prediction_layers"], int),
    **dict.fromkeys(["recompute", "offload", "optimizer_sharding"], str),
    "split": list,
}
#: What `split` does not do, by its field and the value that does without it.
_LEFT_OUT = [
    ("tp", 1, "tensor parallelism"),
    ("cp", 1, "context parallelism"),
    ("ep", 1, "expert parallelism"),
    ("etp", 1, "tensor parallelism"),
    ("prediction_layers", 0, "prediction layers"),
    ("offload", "none", "offloading by module"),
]


@dataclass(frozen=True)
class Planned:
    cut: list[int]
    order: Order
    microbatches: int
    data_parallel: DataParallel

    @classmethod
    def of(cls, plan: PlanSource, model: nn.Module, team: Team) -> "Planned":
        """Raises unless `team` can run `model` just as the plan says."""
        if isinstance(plan, ScheduledRun):
            fields, schedule = plan.fields, plan.checked_schedule
        else:
            fields, schedule = _read(Path(plan))
        _require_supported(fields, model)
        if (schedule.ranks, fields["dp"]) != (team.size, team.pipelines):
            raise ValueError(
                f"the plan has pp {schedule.ranks} and dp {fields['dp']}, but the group has pp "
                f"{team.size} and dp {team.pipelines}. For replicas, pass a DeviceMesh with a "
                'dimension named "pp"'
            )
        order = order_of(schedule, "rows" if schedule.needs_version_2 else "torch-csv")
        if team.device.type == "cpu" and "O" in verbs_in(order):
            raise Error("unsupported", "the plan offloads, which saves no memory on the CPU")
        # In a pipeline, FSDP keeps the weights whole during a step, just as `zero1` does.
        data_parallel: DataParallel = "ddp" if fields["optimizer_sharding"] == "none" else "fsdp"
        return cls([int(e) for e in fields["split"]], order, schedule.microbatches, data_parallel)

    def require_layers(self, layers: int) -> None:
        if sum(self.cut) != layers:
            raise ValueError(f"the plan is for {sum(self.cut)} layers, but the model has {layers}")


def _require_supported(fields: dict[str, Any], model: nn.Module) -> None:
    def refusal(feature: str, remedy: str) -> Error:
        return Error("unsupported", f"the plan has {feature}, which split() does not do: {remedy}")

    for name, plain, feature in _LEFT_OUT:
        if fields.get(name, plain) != plain:
            raise refusal(f"{feature} ({name} {fields[name]})", f"plan with {name}={plain!r}")
    if any(layers % 1 for layers in fields["split"]):
        raise refusal("a cut within a layer", "plan with split='layers'")
    # Transformers marks the modules that checkpoint, and PEFT's wrappers contain those.
    checkpoints = any(getattr(e, "gradient_checkpointing", False) for e in model.modules())
    if fields["recompute"] == "full" and not checkpoints:
        raise refusal(
            "recomputation of every layer",
            "call model.gradient_checkpointing_enable(), or plan with recompute='none'",
        )
    if fields["recompute"] not in ("none", "full"):
        raise refusal(
            f"recomputation by module or by count ({fields['recompute']})",
            "plan with recompute='none' or 'full'",
        )


def _read(folder: Path) -> tuple[dict[str, Any], CheckedSchedule]:
    path = folder / "plan.json"

    def refusal(cause: str) -> Error:
        return Error("syntax", f"{path}: {cause}")

    try:
        fields = json.loads(path.read_bytes())
    except OSError as error:
        cause = f"cannot read {path}: {error.strerror}"
        raise Error(
            "usage", f"{cause}. A plan is the folder that `schedc plan -o` writes"
        ) from None
    except (ValueError, RecursionError) as error:
        raise refusal(f"this is not JSON: {error}") from None
    if not isinstance(fields, dict) or fields.get("format") != _FORMAT:
        raise refusal("this is not a file that `schedc plan` has written")
    if fields.get("version") != _VERSION:
        raise refusal(f"this schedc cannot read version {fields.get('version')!r} of a plan")
    for key, kind in _KINDS.items():
        if type(fields.get(key)) is not kind:
            raise refusal(f"{key!r} is missing or has the wrong type")
    schedule = check(folder / "program.json")
    if len(fields["split"]) != schedule.stages or {*map(type, fields["split"])} - {int, float}:
        raise refusal(f"'split' needs a number for each of the {schedule.stages} stages")
    return fields, schedule

"""The kinds of schedule that a trainer may hand over."""

import os
from collections.abc import Mapping
from typing import TypeAlias

from schedc.schedule import (
    CheckedSchedule,
    Costs,
    MemoryLimit,
    Origin,
    StrPath,
    costs_input,
    has_unit,
    limit_input,
)
from schedc.tuning import Tuned

Source: TypeAlias = StrPath | CheckedSchedule | Tuned


def checked_in(source: Source) -> CheckedSchedule | None:
    """None for a name or a path."""
    if isinstance(source, Tuned):
        return source.schedule
    return source if isinstance(source, CheckedSchedule) else None


def origin_for(
    source: Source, params: Mapping[str, int] | None, costs: Costs, memory_limit: MemoryLimit
) -> Origin:
    """A checked schedule keeps its own parameters, costs and limit unless others are given."""
    if isinstance(source, str | os.PathLike):
        own = Origin((os.fspath(source), None), {}, None, limit_input(None))
    elif checked := checked_in(source):
        own = checked.origin()
    else:
        raise TypeError(
            "a schedule is a library name, a path, or what schedc.check or schedc.tune returns, "
            f"not a {type(source).__name__}"
        )
    return Origin(
        own.source,
        {**own.params, **(params or {})},
        costs_input(costs) if costs else own.costs,
        own.memory_limit if memory_limit is None else limit_input(memory_limit),
        own.limit_has_unit if memory_limit is None else has_unit(memory_limit),
    )

"""The attributes of PyTorch's schedules that are not documented, but that trainers use."""

from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable
from types import MappingProxyType
from typing import Any

from torch.utils.hooks import RemovableHandle

from schedc.pipelining.order import Order, copy_of, order_in, prove_order, read_only
from schedc.pipelining.overrides import RefusesOverrides
from schedc.pipelining.source import Source
from schedc.pipelining.stage import PipelineStage
from schedc.schedule import CheckedSchedule


class PyTorchInternals(RefusesOverrides, ABC):
    """The base of `Schedule`, whose `_loss_fn` and chunk specs have PyTorch's names too."""

    _loss_fn: Callable[..., Any] | None

    def __init__(self, stages: list[PipelineStage]) -> None:
        self._refuse_overrides()
        self._stages = stages
        self._num_stages = stages[0].num_stages
        self.pp_group_size = stages[0].group_size
        self.rank = stages[0].group_rank
        self._skips_backward = False
        #: As the trainer has it, and as it was proved. Few ask, so it is made on demand.
        self._order: Order | None = None
        self._loaded_order: Order = {}

    @property
    @abstractmethod
    def n_microbatches(self) -> int: ...

    @n_microbatches.setter
    @abstractmethod
    def n_microbatches(self, count: int) -> None: ...

    @abstractmethod
    def _load(self, source: Source) -> None: ...

    @abstractmethod
    def _checked(self) -> CheckedSchedule | None:
        """The loaded schedule, proved again for the present count. None if there is none."""

    @property
    def _n_microbatches(self) -> int:
        return self.n_microbatches

    @_n_microbatches.setter
    def _n_microbatches(self, count: int) -> None:
        self.n_microbatches = count

    @property
    def _has_backward(self) -> bool:
        return self._loss_fn is not None and not self._skips_backward

    @_has_backward.setter
    def _has_backward(self, has_backward: bool) -> None:
        self._skips_backward = not has_backward

    @property
    def stage_index_to_group_rank(self) -> dict[int, int]:
        self._follow_order()
        checked = self._checked()
        return dict(enumerate(checked.rank_of_stage)) if checked else {}

    @property
    def pipeline_order(self) -> Order:
        """Each rank's actions. All ranks may change them alike, and the next step proves the new
        order. Of a schedule of version 2 they show only a part, so they cannot be changed."""
        if self._order is None:
            checked = self._checked()
            order = order_in(checked.compile("rows")) if checked else {}
            self._loaded_order = copy_of(order)
            self._order = read_only(order) if checked and checked.needs_version_2 else order
        return self._order

    @pipeline_order.setter
    def pipeline_order(self, order: Order) -> None:
        if isinstance(self.pipeline_order, MappingProxyType):
            raise ValueError("pipeline_order cannot hold a schedule of version 2: edit its source")
        self._order = order

    def register_post_metadata_inference_cleanup(
        self, callback: Callable[[], None]
    ) -> RemovableHandle:
        """schedc makes no trial run to find the shapes, so there is never anything to clean up."""
        return RemovableHandle(OrderedDict())

    def _forget_order(self) -> None:
        self._order = None

    def _follow_order(self) -> None:
        """Loads `pipeline_order` if the trainer has changed it."""
        order = self._order
        if order is None or copy_of(order) == self._loaded_order:
            return
        self._load(prove_order(order))
        self._order, self._loaded_order = order, copy_of(order)

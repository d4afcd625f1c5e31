"""A script like Megatron-LM's pretrain_gpt.py, on the CPU. It takes Megatron-LM's flags.

If SCHEDULE in its environment is not empty, it runs the lines that docs/megatron.md adds.
"""

import megatron_on_cpu

# isort: split
import functools
import os
import traceback

import megatron.training.training
import schedc.megatron
import torch
from megatron.core.enums import ModelType
from megatron.training.argument_utils import (
    gpt_config_from_args,
    pretrain_cfg_container_from_args,
)
from megatron.training.arguments import parse_and_validate_args
from megatron.training.global_vars import set_run_config


def datasets(_sizes, vp_stage=None):
    rows = torch.randint(64, (512, 9), generator=torch.Generator().manual_seed(0))
    return [torch.utils.data.TensorDataset(rows)] * 3


def loss(losses):
    count = torch.tensor(losses.numel(), dtype=torch.int)
    return losses.sum(), count, {"lm loss": torch.stack([losses.sum().detach(), count])}


def forward_step(batches, model):
    is_ours = any("schedc/megatron" in frame.filename for frame in traceback.extract_stack())
    assert is_ours == bool(os.environ["SCHEDULE"])
    assert model.config.delay_wgrad_compute == model.ddp_config.delay_wgrad_compute == is_ours
    (text,) = next(batches)
    positions = torch.arange(8).expand(len(text), 8)
    future = torch.ones(1, 1, 8, 8, dtype=torch.bool).triu(1)
    return model(text[:, :-1], positions, future, labels=text[:, 1:].clone()), loss


if __name__ == "__main__":
    torch.distributed.init_process_group(
        "gloo", os.environ["STORE"], rank=int(os.environ["RANK"]), world_size=2
    )
    megatron_on_cpu.stand_in_for_pretrain()
    if source := os.environ["SCHEDULE"]:
        megatron.training.training.get_forward_backward_func = functools.partial(
            schedc.megatron.get_forward_backward_func, source
        )
    datasets.is_distributed = True
    args = parse_and_validate_args()
    config = pretrain_cfg_container_from_args(args, gpt_config_from_args(args))
    if source:
        config.model.transformer.delay_wgrad_compute = config.ddp.delay_wgrad_compute = True
    set_run_config(config)
    megatron.training.pretrain(config, datasets, ModelType.encoder_or_decoder, forward_step)

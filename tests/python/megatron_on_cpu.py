"""Stand-ins for what Megatron-Core expects of CUDA and its libraries, so that it runs over Gloo.

Import it before Megatron. It changes torch for the whole process, so only ranks import it.
"""

import contextlib
import copy
import functools
import sys
import types
import warnings

import torch


def _on_cpu(make):
    @functools.wraps(make)
    def make_on_cpu(*args, **kwargs):
        if kwargs.get("device") == "cuda":
            kwargs["device"] = "cpu"
        return make(*args, **kwargs)

    return make_on_cpu


def _add_product(activation, gradient, total):
    total.addmm_(gradient.t().to(total.dtype), activation.to(total.dtype))


def _all_to_all(*args, exchange=torch.distributed.all_to_all_single, **kwargs):
    """Megatron turns the sizes into numbers only as it copies them from a GPU."""
    for name in ("output_split_sizes", "input_split_sizes"):
        if isinstance(kwargs.get(name), torch.Tensor):
            kwargs[name] = kwargs[name].tolist()
    return exchange(*args, **kwargs)


class _Stream:
    """On the CPU all work is done once it is issued, so a stream is its own event."""

    def __init__(self, *_, **__):
        pass

    def record_event(self):
        return self

    wait_stream = wait_event = synchronize = __init__


for _name in ("zeros", "ones", "empty", "tensor", "full", "arange"):
    setattr(torch, _name, _on_cpu(getattr(torch, _name)))
torch.Tensor.type = lambda tensor, *args, type=torch.Tensor.type, **kwargs: (
    type(tensor, *args, **kwargs) if args or kwargs else type(tensor).replace("torch", "torch.cuda")
)
torch.Tensor.cuda = lambda tensor, *_, **__: tensor
torch.cuda.current_device = lambda: "cpu"
torch.cuda.synchronize = lambda *_: None
torch.cuda.is_current_stream_capturing = lambda: False
torch.cuda.get_device_properties = lambda _: types.SimpleNamespace(major=9, minor=0)
torch.cuda.Stream = _Stream
torch.cuda.current_stream = _Stream
torch.cuda.stream = lambda _: contextlib.nullcontext()
torch.Tensor.record_stream = lambda *_: None
torch.distributed.all_to_all_single = _all_to_all
torch.compile = lambda function=None, **_: function or (lambda function: function)
if not hasattr(torch.jit, "script"):  # Megatron-Core 0.16 names it, but never calls it.
    torch.jit.script = None
sys.modules["fused_weight_gradient_mlp_cuda"] = types.SimpleNamespace(
    wgrad_gemm_accum_fp32=_add_product, wgrad_gemm_accum_fp16=_add_product
)

with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # They are about the missing libraries.
    from megatron.core.tensor_parallel import random
    from megatron.core.transformer import multi_token_prediction
    from megatron.core.transformer.moe import moe_utils
    from megatron.core.transformer.torch_norm import WrappedTorchNorm

random.CudaRNGStatesTracker.fork = lambda *_, **__: contextlib.nullcontext()
random._get_cuda_rng_state = lambda *_, **__: None
random._set_cuda_rng_state = lambda *_, **__: None
# Megatron-Core uses these parts of Transformer Engine even where that is missing.
multi_token_prediction.is_inference_column_parallel_linear = lambda _: False
moe_utils.te_general_gemm = None
random.FP8GlobalStateManager = types.SimpleNamespace(is_fp8_enabled=lambda: False)
random.activation_recompute_forward = random.fp8_autocast = lambda **_: contextlib.nullcontext()


def _norm_like_apex(cls, config, *args, make=WrappedTorchNorm.__new__, **kwargs):
    """Megatron refuses torch's norms under sequence parallelism only for want of this mark."""
    plain = copy.copy(config)
    plain.sequence_parallel = plain.persist_layer_norm = False
    norm = make(cls, plain, *args, **kwargs)
    for weight in norm.parameters():
        weight.sequence_parallel = config.sequence_parallel
    return norm


WrappedTorchNorm.__new__ = staticmethod(_norm_like_apex)


def stand_in_for_pretrain():
    """Megatron-LM's `pretrain` also asks for a GPU, warms kernels up and reports memory."""
    from megatron.training import initialize, training

    training.initialize_megatron = functools.partial(
        initialize.initialize_megatron, allow_no_cuda=True
    )
    torch.cuda.device_count = lambda: 1
    torch.cuda.get_rng_state = torch.get_rng_state
    initialize.tensor_parallel.model_parallel_cuda_manual_seed = lambda *_, **__: None
    initialize._compile_dependencies = lambda: None
    for name in ("set_jit_fusion_options", "warmup_training_kernels", "report_memory"):
        setattr(training, name, lambda *_, **__: None)

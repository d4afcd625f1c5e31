"""Takes what `schedc plan -o` writes through torchtitan's own loader of configurations."""

import importlib
import sys

import titan_recipes

# isort: split
import schedc.pipelining
import torchtitan.config
from plan_command import write_plan
from titan_recipes import IS_0_3
from titan_runs import assert_same, reference, train

SEQUENCES = 8
#: The keys of a config.json, and the arguments of a recipe.
EXPERTS = {
    "model_type": "qwen3_moe",
    "num_experts": titan_recipes.EXPERTS,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": titan_recipes.WIDTH,
}
WITH_EXPERTS = {"has_experts": True, "expert_parallel_degree": 2}
RECIPES = """
import titan_recipes
from torchtitan.components.loss import CrossEntropyLoss

from .plan.torchtitan_{release} import apply

def base():
    return titan_recipes.recipe(1, **{settings!r})

def with_schedc():
    return apply(base())

def alone():
    config = base()
    config.loss = CrossEntropyLoss.Config(global_vocab_size=titan_recipes.VOCABULARY)
    return apply(config, with_schedc=False)

def alone_with_chunked_loss():
    return apply(base(), with_schedc=False)
"""


def plan_into(folder, flags, settings=(), **model):
    """Makes `folder` a package, with the plan and with recipes that use it."""
    sizes = {
        "model_type": "llama",
        "num_hidden_layers": titan_recipes.LAYERS,
        "hidden_size": titan_recipes.WIDTH,
        "num_attention_heads": titan_recipes.HEADS,
        "num_key_value_heads": titan_recipes.HEADS,
        "intermediate_size": 2 * titan_recipes.WIDTH,
        "vocab_size": titan_recipes.VOCABULARY,
    }
    batch = f"--global-batch {SEQUENCES} --seq-len {titan_recipes.LENGTH}"
    write_plan(folder, sizes | model, f"{batch} {flags}")
    # The plan must override whatever the recipe had.
    settings = {"pipeline_parallel_layers_per_stage": 1, **dict(settings)}
    release = "0_3" if IS_0_3 else "0_4"
    (folder / "recipes.py").write_text(RECIPES.format(release=release, settings=settings))


def load(folder, name):
    sys.path.append(str(folder.parent))
    importlib.invalidate_caches()
    arguments = ["--module", f"{folder.name}.recipes", "--config", name]
    if IS_0_3:
        return torchtitan.config.ConfigManager().parse_args(arguments)
    return torchtitan.config.ConfigLoader().load(arguments)


def train_plan(folder, name, **settings):
    """Returns how many stages this rank had."""
    run = train(load(folder, name))
    if run.schedule is not None:
        assert isinstance(run.schedule, schedc.pipelining.Schedule) == (name == "with_schedc")
    assert_same(run, reference(2, sequences=SEQUENCES, **settings))
    return len(run.parts)

"""Runs the pipelines of torchtitan 0.3 and 0.4 on schedc. A recipe ends with:

return schedc.torchtitan.configure(config, "zbv")
"""

from schedc.torchtitan.adapter import Pipelined, adapt, pipelining_fn
from schedc.torchtitan.recipe import configure

__all__ = ["Pipelined", "adapt", "configure", "pipelining_fn"]

"""Proves, simulates, draws, tunes and plans pipelines. `schedc.pipelining` trains with them."""

from schedc._core import library
from schedc._core import version as __version__
from schedc.errors import Error
from schedc.planning import estimate, plan
from schedc.plans import Estimate, Plan, Run
from schedc.schedule import CheckedSchedule, Figures, Timeline, check, draw, parse, simulate
from schedc.tuning import Tuned, tune

__all__ = [
    "CheckedSchedule",
    "Error",
    "Estimate",
    "Figures",
    "Plan",
    "Run",
    "Timeline",
    "Tuned",
    "__version__",
    "check",
    "draw",
    "estimate",
    "library",
    "parse",
    "plan",
    "simulate",
    "tune",
]

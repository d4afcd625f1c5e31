"""Proves, simulates, draws and tunes pipeline schedules. `schedc.pipelining` trains with them."""

from schedc._core import library
from schedc._core import version as __version__
from schedc.errors import Error
from schedc.schedule import CheckedSchedule, Figures, Timeline, check, draw, parse, simulate
from schedc.tuning import Tuned, tune

__all__ = [
    "CheckedSchedule",
    "Error",
    "Figures",
    "Timeline",
    "Tuned",
    "__version__",
    "check",
    "draw",
    "library",
    "parse",
    "simulate",
    "tune",
]

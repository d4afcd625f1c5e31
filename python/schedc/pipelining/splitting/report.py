"""What `split` tells its user."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress(is_shown: bool) -> Iterator[Callable[[str], None]]:
    """Gives a function that rewrites one line of a terminal. The line is gone afterwards."""

    def show(text: str) -> None:
        if is_shown and sys.stderr.isatty():
            print(f"\r\x1b[K{text}", end="", file=sys.stderr, flush=True)

    try:
        yield lambda activity: show(f"schedc: {activity}")
    finally:
        show("")


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB"):
        if size < 1000:
            return f"{size:.3g} {unit}"
        size /= 1024
    return f"{size:.3g} GiB"


def time_text(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"

"""Progress bars that stay out of logs and out of short work."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

Report: TypeAlias = Callable[[float], None]  # takes the fraction done


def is_watched() -> bool:
    """Whether a person sees `stderr`, on a terminal or in a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress_bar(show: bool | None, label: str) -> Iterator[Report]:
    """Yield a function that takes the fraction done. `show=None` draws only for a person, after a second."""
    if not (is_watched() if show is None else show):
        yield lambda fraction: None
        return
    from tqdm import tqdm

    layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    with tqdm(total=1000, desc=label, bar_format=layout, delay=0 if show else 1, miniters=0) as bar:

        def report(fraction: float) -> None:
            bar.update(max(0, min(1000, round(1000 * fraction)) - bar.n))

        yield report
        report(1.0)

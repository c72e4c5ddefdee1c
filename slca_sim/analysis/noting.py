"""Warnings as notes, for a result in which each belongs beside the part that it concerns."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from slca_sim.errors import SlcaWarning


@contextmanager
def noted_warnings() -> Iterator[list[str]]:
    """A list that holds each distinct message once the block has ended. No warning is shown meanwhile."""
    notes: list[str] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SlcaWarning)
        try:
            yield notes
        finally:
            notes += dict.fromkeys(str(one.message) for one in caught)

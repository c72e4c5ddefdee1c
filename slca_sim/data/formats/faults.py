"""Turns whatever a decoding library raises into one error that names the file."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from slca_sim.errors import (
    BackendError,
    FileContentError,
    FileError,
    MissingFileError,
    ResourceError,
    SlcaError,
    SlcaWarning,
)


@contextmanager
def decoding(path: Path, kind: str) -> Iterator[None]:
    """Wrap calls that read `path` as `kind`."""
    try:
        yield
    except (SlcaError, SlcaWarning):
        raise
    except FileNotFoundError:
        raise MissingFileError(f"{path}: no such file or folder") from None
    except (PermissionError, BlockingIOError) as error:
        cause = "another program has locked it" if isinstance(error, BlockingIOError) else "permission denied"
        raise FileError(f"{path}: can't be read: {cause}") from None
    except ImportError as error:
        raise BackendError(f"{path}: reading {kind} needs a package that can't be imported ({error})") from None
    except MemoryError:
        raise ResourceError(f"{path}: its contents, or what its header claims, don't fit in memory") from None
    except Exception as error:  # decoders meet damage with nearly every built-in exception
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise FileContentError(f"{path}: can't be read as {kind}; it may be damaged or truncated ({cause})") from error


@contextmanager
def raising_logged_errors(library: str) -> Iterator[None]:
    """Some decoders log damage and carry on. This raises their errors at the end, and drops their lesser remarks."""
    thread = threading.get_ident()
    complaints = []

    def intercept(record: logging.LogRecord) -> bool:
        if record.thread == thread and record.levelno >= logging.ERROR:
            complaints.append(record.getMessage())
        return record.thread != thread

    logger = logging.getLogger(library)
    logger.addFilter(intercept)
    try:
        yield
    finally:
        logger.removeFilter(intercept)
    if complaints:
        raise ValueError(complaints[0].rpartition("> ")[2])


def require_bytes(name: object, claimed: int, present: int) -> None:
    """Refuse data whose length is not what its header says."""
    if claimed != present:
        state = "truncated or damaged" if present < claimed else "damaged, or several files were joined"
        raise FileContentError(f"{name}: its header claims {claimed:,} bytes of data, but it has {present:,}: {state}")

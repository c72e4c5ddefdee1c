"""Compiled kernels on disk. Whatever is wrong with the cache costs only the time to compile again.

Numba's own cache trusts its files, and keeps an index that two processes can leave pointing at the wrong one. Here
each kernel has one file for each signature, and there is no index. A file is named after its key, and starts with a
checksum of that key and of the rest. So one that is cut short, garbled or swapped is never loaded, and is replaced.
"""

import hashlib
import os
import pickle
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import llvmlite
import numba
import numpy as np

from slca_sim.backends.numba.runtime.building import PROCESSOR, Binary
from slca_sim.backends.numba.runtime.fingerprint import fingerprint
from slca_sim.backends.numba.runtime.inference import Arguments

CHECKSUM_BYTES = hashlib.sha256().digest_size
NAME_DIGITS = 16  # of a digest, in the name of a file or folder

_PACKAGE = "slca_sim.backends.numba."
_RUNTIME = Path(__file__).parent
# This folder adds types and operators to Numba, which kernels use without naming them.
_RUNTIME_DIGEST = fingerprint([path.read_bytes() for path in sorted(_RUNTIME.glob("*.py"))])
_VERSIONS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)


class KernelFile:
    """Where a kernel is kept, for one set of arguments."""

    def __init__(self, function: Callable[..., None], arguments: Arguments) -> None:
        self._function = function
        self._key = fingerprint([function, str(arguments), PROCESSOR, _VERSIONS, _RUNTIME_DIGEST])

    def load(self) -> Binary | None:
        try:
            content = self._path().read_bytes()
        except OSError:
            return None
        payload = content[CHECKSUM_BYTES:]
        if content[:CHECKSUM_BYTES] != _checksum(self._key, payload):
            return None
        return Binary(*pickle.loads(payload))

    def save(self, binary: Binary) -> None:
        payload = pickle.dumps(tuple(binary))
        with suppress(OSError):
            _replace(self._path(), _checksum(self._key, payload) + payload)

    def _path(self) -> Path:
        module = self._function.__module__.removeprefix(_PACKAGE)
        return _writable_folder() / f"{module}.{self._function.__name__}-{self._key[:NAME_DIGITS]}.nbc"


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _writable_folder() -> Path:
    """In `NUMBA_CACHE_DIR`, or else beside the package, or else in the user's cache."""
    user = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME") or "~/.cache"
    roots = (os.environ.get("NUMBA_CACHE_DIR"), _RUNTIME.parent / "__pycache__", os.path.expanduser(f"{user}/slca_sim"))
    for root in roots:
        if not root or str(root).startswith("~"):  # not set, or a user without a home
            continue
        folder = Path(root, f"kernels-{_RUNTIME_DIGEST[:NAME_DIGITS]}")
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            return folder
    raise PermissionError("no folder for compiled kernels can be written")


def _replace(path: Path, content: bytes) -> None:
    """The name goes only to a whole file, whoever else is writing it, and whenever this process ends."""
    temporary = path.with_name(f"{uuid.uuid4().hex}.tmp")
    try:
        temporary.write_bytes(content)
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)

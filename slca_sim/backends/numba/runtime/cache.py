"""Compiled kernels on disk. Whatever is wrong with the cache costs only the time to compile again.

Numba's own cache trusts its files, and keeps an index that two processes can leave pointing at the wrong one. Here
each kernel has one file for each signature, and there is no index. A file is named after its key, and starts with a
checksum of that key and of the rest. So one that is cut short, garbled or swapped is never loaded, and is replaced.
"""

import hashlib
import inspect
import os
import pickle
import sys
import tempfile
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

import llvmlite
import numba
import numpy as np
from numba.core import serialize
from numba.core.caching import NullCache, UserProvidedCacheLocator
from numba.core.compiler import CompileResult
from numba.core.cpu import CPUContext

from slca_sim.backends.numba.runtime.fingerprint import fingerprint

Result: TypeAlias = Any  # a `CompileResult`, whose annotations lack its fields

CHECKSUM_BYTES = hashlib.sha256().digest_size
NAME_DIGITS = 16  # of a digest, in the name of a file or folder

_RUNTIME = Path(__file__).parent
# This folder adds types and operators to Numba, which kernels use without naming them.
_RUNTIME_DIGEST = fingerprint([path.read_bytes() for path in sorted(_RUNTIME.glob("*.py"))])
_VERSIONS = (sys.implementation.cache_tag, numba.__version__, llvmlite.__version__, np.__version__)


class KernelCache(NullCache):
    """What a kernel asks before it compiles, and tells afterwards."""

    def __init__(self, kernel: Callable[..., None]) -> None:
        self._kernel = kernel

    def load_overload(self, signature: object, context: CPUContext) -> Result | None:
        context.refresh()
        key = self._key(signature, context)
        try:
            content = self._path(key).read_bytes()
        except OSError:
            return None
        payload = content[CHECKSUM_BYTES:]
        if content[:CHECKSUM_BYTES] != _checksum(key, payload):
            return None
        return CompileResult._rebuild(context, *pickle.loads(payload))  # noqa: SLF001 (as Numba's own cache does)

    def save_overload(self, signature: object, result: Result) -> None:
        if result.library.has_dynamic_globals:  # addresses, which mean nothing to another process
            return
        key = self._key(signature, result.target_context)
        payload = serialize.dumps(result._reduce())  # noqa: SLF001 (as Numba's own cache does)
        with suppress(OSError):
            _replace(self._path(key), _checksum(key, payload) + payload)

    def _key(self, signature: object, context: CPUContext) -> str:
        processor = context.codegen().magic_tuple()
        return fingerprint([self._kernel, str(signature), processor, _VERSIONS, _RUNTIME_DIGEST])

    def _path(self, key: str) -> Path:
        function = inspect.unwrap(self._kernel)
        source = inspect.getfile(function)
        folder = _writable_folder(UserProvidedCacheLocator.get_suitable_cache_subpath(source))
        return folder / f"{Path(source).stem}.{function.__name__}-{key[:NAME_DIGITS]}.nbc"


def _checksum(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def _writable_folder(name: str) -> Path:
    """In `NUMBA_CACHE_DIR`, or else beside the package, or else in the user's cache."""
    user = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME") or "~/.cache"
    roots = (os.environ.get("NUMBA_CACHE_DIR"), _RUNTIME.parent / "__pycache__", os.path.expanduser(f"{user}/slca_sim"))
    for root in roots:
        if not root or str(root).startswith("~"):  # not set, or a user without a home
            continue
        folder = Path(root, f"kernels-{_RUNTIME_DIGEST[:NAME_DIGITS]}", name)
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

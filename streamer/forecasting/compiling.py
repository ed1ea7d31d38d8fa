"""How the per-reading loops are compiled."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numba
import xxhash

Function = TypeVar("Function", bound=Callable[..., Any])

_njit: Any = numba.njit
_CONFIG: Any = numba.config

# NaN means "missing" throughout, so the fast-math flags that assume it away stay off. Kernels allocate nothing,
# which lets them do without reference counts.
_OPTIONS: dict[str, Any] = {"fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy", "_nrt": False}

# numba notices a change only in a kernel's own file, not in what it calls: key the cache by all of them.
_SOURCES = xxhash.xxh64_hexdigest(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))
_USER_CACHE = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path raises with no home)
_CACHE = Path(_CONFIG.CACHE_DIR or Path(_USER_CACHE, "streamer", "kernels"), _SOURCES)


def kernel(function: Function) -> Function:
    """Compile a loop that Python calls, and cache it on disk."""
    usual, _CONFIG.CACHE_DIR = _CONFIG.CACHE_DIR, str(_CACHE)
    try:
        return _njit(cache=True, nogil=True, **_OPTIONS)(function)
    finally:
        _CONFIG.CACHE_DIR = usual


def inner(function: Function) -> Function:
    """Compile a function that only kernels call."""
    return _njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


@inner
def clip(value: float, limit: float) -> float:
    return max(-limit, min(limit, value))


@inner
def known(value: float) -> float:
    return 0.0 if math.isnan(value) else value

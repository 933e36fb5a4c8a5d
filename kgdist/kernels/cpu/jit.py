"""How the CPU kernels are compiled.

Kernels allocate nothing, so they do without Numba's reference counts, on which threads would contend.
Arithmetic is strict unless a kernel says otherwise: ranking relies on equal inputs giving equal bits.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from numba import njit
from numba.core import caching

Function = TypeVar("Function", bound=Callable[..., Any])

_COMMON = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_HERE = Path(__file__).parent
_CONSTANTS = ("../spec.py", "../../losses/base.py", "../../optimizers/adagrad.py")  # which are compiled in
_SOURCES = zlib.crc32(b"".join(map(Path.read_bytes, [*sorted(_HERE.glob("*.py")), *map(_HERE.joinpath, _CONSTANTS)])))


class _InstalledLocator(caching.InTreeCacheLocator):
    def ensure_cache_path(self) -> None:
        """Numba would pass over a folder that it cannot write."""


class _InstalledImpl(caching.CompileResultCacheImpl):
    _locator_classes = (_InstalledLocator,)


class _Cache(caching.FunctionCache):
    """Reads the kernels that were compiled beside the sources, as in the image, even if that folder is read-only.

    Others go to Numba's usual cache. Where no folder for one can be written, they are compiled at each start.
    """

    _impl_class = _InstalledImpl

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._usual = caching.NullCache()
        with suppress(RuntimeError):
            self._usual = caching.FunctionCache(function)

    def load_overload(self, *key: Any) -> Any:
        with suppress(OSError):
            return self._usual.load_overload(*key) or super().load_overload(*key)

    def save_overload(self, *entry: Any) -> None:
        with suppress(OSError):
            self._usual.save_overload(*entry)


def entry[Function: Callable[..., Any]](function: Function, allocates: bool = False) -> Function:
    """A kernel that Python calls. It releases the GIL and is cached on disk."""
    # Numba's cache watches only the function's own file; the name makes it watch the callees' too.
    function.__qualname__ += f"_{_SOURCES:08x}"
    compiled = njit(nogil=True, fastmath=False, **_COMMON | {"_nrt": allocates})(function)
    compiled._cache = _Cache(function)
    return compiled


def allocating_entry[Function: Callable[..., Any]](function: Function) -> Function:
    """The same, for a kernel that makes arrays."""
    return entry(function, allocates=True)


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """A kernel that only other kernels call."""
    return njit(no_cpython_wrapper=True, fastmath=False, **_COMMON)(function)


def inline[Function: Callable[..., Any]](function: Function) -> Function:
    """A small kernel that is merged into its callers."""
    return njit(no_cpython_wrapper=True, fastmath=False, forceinline=True, **_COMMON)(function)


def reduction[Function: Callable[..., Any]](function: Function) -> Function:
    """A small kernel whose sum the compiler may reorder to vectorise it: one fixed order for each length."""
    return njit(no_cpython_wrapper=True, fastmath={"reassoc", "contract"}, forceinline=True, **_COMMON)(function)

"""How the CPU kernels are compiled.

Kernels allocate nothing, so they do without Numba's reference counts, on which threads would contend.
Arithmetic is strict unless a kernel says otherwise: ranking relies on equal inputs giving equal bits.
"""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

_COMMON = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_HERE = Path(__file__).parent
_SOURCES = zlib.crc32(
    b"".join(
        path.read_bytes()
        for path in sorted([*_HERE.glob("*.py"), _HERE.parent / "spec.py", _HERE.parent / "reference/update.py"])
    )
)


def entry(function: Function) -> Function:
    """A kernel that Python calls. It releases the GIL and is cached on disk."""
    # Numba's cache watches only the function's own file; the name makes it watch the callees' too.
    function.__qualname__ += f"_{_SOURCES:08x}"
    return njit(cache=True, nogil=True, fastmath=False, **_COMMON)(function)


def kernel(function: Function) -> Function:
    """A kernel that only other kernels call."""
    return njit(no_cpython_wrapper=True, fastmath=False, **_COMMON)(function)


def inline(function: Function) -> Function:
    """A small kernel that is merged into its callers."""
    return njit(no_cpython_wrapper=True, fastmath=False, forceinline=True, **_COMMON)(function)


def reduction(function: Function) -> Function:
    """A small kernel whose sum the compiler may reorder to vectorise it: one fixed order for each length."""
    return njit(no_cpython_wrapper=True, fastmath={"reassoc", "contract"}, forceinline=True, **_COMMON)(function)

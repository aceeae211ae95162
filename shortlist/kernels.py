"""The one way that kernels are compiled, and cached on disk.

Under `NUMBA_DISABLE_JIT=1` they run as plain Python, and can be stepped through. So a kernel must mean the same both
ways: a divisor that can be zero is a NumPy number, and so is a negative number that is to wrap round to unsigned.
"""

import contextlib
import hashlib
from collections.abc import Callable, Iterator
from types import CodeType
from typing import Any, TypeVar, cast

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic, is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compiles with Numba, cached on disk and free of the GIL."""
    return _compiled(function, fastmath=False)


def summing_kernel(function: Function) -> Function:
    """Like `kernel`, but lets sums be reordered, which is what vectorises them. NaN keeps its meaning."""
    return _compiled(function, fastmath={"reassoc", "contract", "nsz", "arcp"})


def _compiled(function: Function, fastmath: bool | set[str]) -> Function:
    if numba.config.DISABLE_JIT:
        return np.errstate(all="ignore")(function)  # compiled code gives NaN and infinity without a warning
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath=fastmath)(function)
    # The cache goes beside the source, or else into the home folder. With neither writable, each start compiles.
    with contextlib.suppress(RuntimeError):
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def _trailing_zeros_in_python(bits: int) -> int:
    return (int(bits) & -int(bits)).bit_length() - 1


# The place of the lowest bit that is set. Numba's takes one instruction, but exists only in compiled code.
trailing_zeros = _trailing_zeros_in_python if numba.config.DISABLE_JIT else numbers.trailing_zeros


def _prefetch(typing_context: Any, array: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        place = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        hints = [cgutils.int32_t(value) for value in (0, 3, 1)]  # to be read, in every cache, as data
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * len(hints)])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.bitcast(place, cgutils.voidptr_t), *hints])

    return numba.void(array, at), generate


# Has the CPU start to load `array[at]` into its cache, and goes on without waiting.
prefetch: Any = (lambda array, at: None) if numba.config.DISABLE_JIT else intrinsic(_prefetch)


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba watches only a kernel's own file, though it compiles in the constants and kernels of other files too."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        inputs = repr(list(_compiled_in(self._py_func.__code__, self._py_func.__globals__, set())))
        return *super()._index_key(signature, codegen), hashlib.sha256(inputs.encode()).hexdigest()


def _compiled_in(code: CodeType, namespace: dict[str, Any], visited: set[CodeType]) -> Iterator[object]:
    """The code, the constants that it names, and the same of each kernel that it calls."""
    if code in visited:
        return
    visited.add(code)
    yield code.co_code, code.co_names
    for value in (*code.co_consts, *(namespace[name] for name in code.co_names if name in namespace)):
        if isinstance(value, CodeType):
            yield from _compiled_in(value, namespace, visited)
        elif is_jitted(value):
            yield from _compiled_in(value.py_func.__code__, value.py_func.__globals__, visited)
        elif isinstance(value, np.ndarray):
            yield value.dtype.str, value.shape, value.tobytes()
        elif isinstance(value, int | float | str | tuple | np.generic):
            yield value

"""The one way in to numba."""

import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import caching, cgutils
from numba.extending import intrinsic
from platformdirs import user_cache_path

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they do without reference counts, which cost more than the maths.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
_INNER = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that only other kernels call. Its arithmetic is strict IEEE."""
    return cast(Function, numba.njit(**_INNER)(function))


def summing_kernel(function: Function) -> Function:
    """A kernel whose sums may be reordered for SIMD, so their last bits depend on the CPU."""
    return cast(Function, numba.njit(**_INNER, fastmath={"reassoc", "nsz"})(function))


def entry_point(function: Function) -> Function:
    """Compile a function that Python calls. It releases the GIL and is cached on disk."""
    dispatcher = numba.njit(**_OPTIONS, nogil=True)(function)
    dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def bound(entry: Function, *example: Any) -> Function:
    """An entry point for arguments of exactly these types, which it then no longer works out."""
    return cast(Function, cast(Any, entry).compile(tuple(map(numba.typeof, example))))


def switch(cases: Mapping[str, Function]) -> tuple[Callable[..., Any], dict[str, int]]:
    """A kernel `(code, *arguments)` that runs one of `cases`, and the code of each name.

    The choice is made at run time, so one compilation serves every design.
    """
    distinct = list(dict.fromkeys(cases.values()))

    def dispatch(typing: Any, code: Any, *arguments: Any) -> Any:
        kinds = [numba.typeof(case) for case in distinct]
        calls = [(kind, typing.resolve_function_type(kind, arguments, {})) for kind in kinds]
        returned = calls[0][1].return_type

        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            chosen, passed = values[0], cgutils.unpack_tuple(builder, values[1])
            result = cgutils.alloca_once(builder, context.get_value_type(returned))
            for number, (kind, call) in enumerate(calls):
                with builder.if_then(builder.icmp_signed("==", chosen, chosen.type(number))):
                    value = context.get_function(kind, call)(builder, passed)
                    builder.store(context.cast(builder, value, call.return_type, returned), result)
            return builder.load(result)

        return returned(code, numba.types.StarArgTuple.from_types(arguments)), emit

    return intrinsic(dispatch), {name: distinct.index(case) for name, case in cases.items()}


def _cache_folder() -> Path:
    """Named after all the kernel sources, since numba watches only the entry point's own file."""
    sources = [Path(__file__), *sorted(Path(__file__).with_name("kernels").glob("*.py"))]
    digest = sha256(numba.__version__.encode() + b"".join(map(Path.read_bytes, sources)))
    root = numba.config.CACHE_DIR or user_cache_path("cutscore")
    return Path(root, f"kernels-{digest.hexdigest()[:16]}")


class _Locator(caching.UserWideCacheLocator):  # type: ignore[misc]
    folder = _cache_folder()

    def get_cache_path(self) -> str:
        return str(self.folder)

    def ensure_cache_path(self) -> None:
        with suppress(OSError):
            super().ensure_cache_path()


class _Files(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):  # type: ignore[misc]
    _impl_class = _Files

    def load_overload(self, signature: Any, context: Any) -> Any:
        compiled = super().load_overload(signature, context)
        if compiled is None:
            logging.getLogger("cutscore").warning(
                "Compiling %s for this machine. It takes some seconds, and is done once.",
                self._py_func.__name__,
            )
        return compiled

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a read-only home costs time, not results
            super().save_overload(signature, compiled)

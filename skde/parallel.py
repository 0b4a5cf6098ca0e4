"""Compiled kernels, and the threads that run them.

Kernels release the GIL and run under plain threads, because numba's own pool is not safe inside
joblib workers. The thread count travels in a context variable: the outermost ``thread_map`` with
work to share takes the threads, and the calls inside it run serially.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from hashlib import sha256
from pathlib import Path
from threading import Event
from typing import Any, TypeVar

import joblib
import numba
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
R = TypeVar("R")

_n_threads = ContextVar("n_threads", default=1)
_cancelled: ContextVar[Event | None] = ContextVar("cancelled", default=None)
_blas = cache(ThreadpoolController)


def kernel(function: Any = None, /, **options: Any) -> Any:
    """Compile with numba, free of the GIL, and cached on disk if any cache folder is writable."""
    if function is None:
        return lambda function: kernel(function, **options)
    # Numba checks only a kernel's own file, not those of the kernels that it calls. It names the
    # cached code after the function, so a name that follows all their sources is never stale.
    function.__qualname__ += f"_{_kernel_sources_hash()}"
    options = {"nogil": True, "error_model": "numpy", **options}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # a read-only install and a read-only home
        return numba.njit(**options)(function)


@cache
def _kernel_sources_hash() -> str:
    """Hash the modules that import ``kernel`` or numba; kernels read from no others."""
    sources = (path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
    used = filter(re.compile(rb"parallel import .*kernel|(from|import) numba").search, sources)
    return sha256(b"".join(used)).hexdigest()[:12]


@contextmanager
def threads(n_jobs: int | None) -> Iterator[None]:
    """Give ``thread_map`` ``n_jobs`` threads, and BLAS one, so that they do not compete."""
    count = n_jobs or 1
    if count < 0:  # joblib lowers numba's limit in its workers to their share of the cores
        count = max(1, min(joblib.cpu_count(), numba.config.NUMBA_NUM_THREADS) + 1 + count)  # type: ignore[attr-defined]
    token = _n_threads.set(count)
    try:
        with _blas().limit(limits=1, user_api="blas"):
            yield
    finally:
        _n_threads.reset(token)


def n_threads() -> int:
    """Return the number of threads that ``thread_map`` would use here."""
    return _n_threads.get()


def thread_map(function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Apply ``function`` to each item, in order. Ctrl-C takes effect between items."""
    items = list(items)
    cancelled = _cancelled.get() or Event()

    def run(item: T) -> R:
        if cancelled.is_set():
            raise CancelledError
        return function(item)

    def start_worker() -> None:
        _n_threads.set(1)
        _cancelled.set(cancelled)

    if min(n_threads(), len(items)) <= 1:
        return [run(item) for item in items]
    with ThreadPoolExecutor(n_threads(), initializer=start_worker) as pool:
        try:
            return list(pool.map(run, items))
        finally:
            cancelled.set()


def spans(n: int, size: int) -> list[slice]:
    """Cut ``range(n)`` into slices of at most ``size``."""
    size = max(1, size)
    return [slice(start, min(start + size, n)) for start in range(0, n, size)]

"""Hash everything that a cached result depends on: parameters, data, code and versions."""

import dis
import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from functools import cache, cached_property, partial
from pathlib import Path
from pickle import PicklingError
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
import numpy as np
import pandas as pd
import scipy.sparse as sp

from skde.matrix.container import is_anndata
from skde.matrix.tiles import load

_PACKAGE = Path(__file__).parents[2]
_NUMERICS = ("numpy", "scipy", "sklearn", "pandas", "numba")
# Class attributes that Python, pickling or dataclasses make, and that say nothing new.
_INCIDENTAL = {
    *("__dict__", "__weakref__", "__doc__", "__module__", "__firstlineno__", "__slotnames__"),
    *("__dataclass_fields__", "__dataclass_params__", "__annotations__", "_abc_impl"),
    *("__annotate_func__", "__annotations_cache__"),
}


def fingerprint(*things: Any) -> str:
    """Return a hash that is the same in every process, and changes if any of ``things`` does.

    The user's own classes and functions count by their code and by all that it refers to.
    Installed ones count by name and version.
    """
    return hashlib.sha256(repr((_library(), _describe(things, ()))).encode()).hexdigest()


@cache
def _library() -> str:
    """Identify skde by its source, which an editable install changes without a new version."""
    sources = [path.read_bytes() for path in sorted(_PACKAGE.rglob("*.py"))]
    return joblib.hash((sources, [_version(name) for name in _NUMERICS]))


def _version(module: str) -> str:
    return str(getattr(sys.modules.get(module.partition(".")[0]), "__version__", ""))


def _is_installed(module: str | None) -> bool:
    top = (module or "").partition(".")[0]
    if top == "skde" or (top in sys.stdlib_module_names and top != "__main__"):
        return True
    path = Path(getattr(sys.modules.get(top), "__file__", None) or ".")
    inside = path.is_relative_to(sysconfig.get_path("purelib"))
    return top != "__main__" and (
        inside or bool({"site-packages", "dist-packages"} & {*path.parts})
    )


def _describe(thing: Any, above: tuple[int, ...]) -> Any:
    """Reduce ``thing`` to nested lists of plain values; ``above`` breaks cycles."""
    if thing is None or isinstance(thing, str | bytes | int | float):
        return thing
    if id(thing) in above:
        return ["cycle", above.index(id(thing))]
    inner = [_describe(part, (*above, id(thing))) for part in _parts(thing)]
    return [
        type(thing).__name__,
        sorted(inner, key=repr) if isinstance(thing, set | frozenset) else inner,
    ]


def _parts(thing: Any) -> Any:
    if isinstance(thing, list | tuple | set | frozenset):
        return list(thing)
    if isinstance(thing, Mapping):
        return list(thing.items())
    if isinstance(thing, type | FunctionType | ModuleType | CodeType):
        return _code_parts(thing)
    if isinstance(thing, partial):
        return thing.func, thing.args, thing.keywords
    if isinstance(thing, MethodType):
        return thing.__func__, thing.__self__
    if isinstance(thing, property | cached_property):
        return [thing.fget if isinstance(thing, property) else thing.func]
    if callable(thing) or isinstance(thing, classmethod):  # numba's, and other decorators' objects
        wrapped = inspect.getattr_static(thing, "__wrapped__", None)
        if wrapped is not None:
            return [thing.__wrapped__]
    return _data_parts(thing)


def _code_parts(thing: Any) -> Any:
    if isinstance(thing, CodeType):
        return thing.co_code, thing.co_consts, thing.co_names
    module = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    if isinstance(thing, FunctionType):
        # A decorator from a library holds the user's function in its closure.
        cells = [cell.cell_contents for cell in thing.__closure__ or () if _is_filled(cell)]
        if _is_installed(thing.__globals__.get("__name__")):
            return module, thing.__qualname__, _version(module or ""), cells
        used = {name: thing.__globals__.get(name) for name in _names(thing.__code__)}
        return thing.__code__, thing.__defaults__, thing.__kwdefaults__, cells, used
    if _is_installed(module):
        return module, thing.__name__, _version(module)
    own = {name: value for name, value in vars(thing).items() if name not in _INCIDENTAL}
    if isinstance(thing, ModuleType):
        return sorted((name, value) for name, value in own.items() if not name.startswith("__"))
    return thing.__name__, thing.__bases__, own


def _data_parts(thing: Any) -> Any:
    if hasattr(thing, "get_params"):
        return type(thing), thing.get_params(deep=False)
    if is_anndata(thing):
        layers = {name: load(values) for name, values in thing.layers.items()}
        main = None if thing.X is None else load(thing.X)
        raw = thing.raw and (load(thing.raw.X), thing.raw.var)
        return main, layers, raw, thing.obs, thing.var, thing.uns.get("log1p")
    if isinstance(thing, pd.DataFrame):
        return thing.index, thing.attrs, [(name, column.array) for name, column in thing.items()]
    if isinstance(thing, pd.Series):
        return thing.index, thing.array
    if isinstance(thing, pd.Categorical):
        return thing.codes, thing.categories
    if isinstance(thing, pd.Index | pd.api.extensions.ExtensionArray):
        return [np.asarray(thing)]
    if sp.issparse(thing):
        rows = thing.tocsr()
        return rows.shape, rows.data, rows.indices, rows.indptr
    if isinstance(thing, np.ndarray):  # pickles of strings depend on which of them are shared
        plain = repr(thing.tolist()).encode() if thing.dtype.hasobject else thing.tobytes()
        return thing.shape, str(thing.dtype), hashlib.sha256(plain).hexdigest()
    if hasattr(thing, "is_directed"):  # networkx, whose graphs cache views as they are used
        return list(thing.edges(data="weight"))
    kind = type(thing)
    if hasattr(thing, "__dict__") and (
        kind.__module__.startswith("skde.") or not _is_installed(kind.__module__)
    ):
        return kind, vars(thing)
    try:
        return [joblib.hash(thing)]
    except (PicklingError, TypeError, AttributeError):  # locks, files and the like hold no settings
        return [kind]


def _names(code: CodeType) -> Iterator[str]:
    """Yield the global names that ``code`` reads."""
    loads = ("LOAD_GLOBAL", "LOAD_NAME")
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in loads)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_filled(cell: Any) -> bool:
    try:
        return cell.cell_contents is not cell
    except ValueError:
        return False

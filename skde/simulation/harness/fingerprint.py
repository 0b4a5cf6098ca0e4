"""Hash everything that a cached result depends on: parameters, data, code and versions."""

import re
import sys
from collections.abc import Iterable, Mapping
from functools import cache, cached_property
from inspect import getattr_static
from pathlib import Path
from pickle import PicklingError
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib
import numpy as np
import pandas as pd
import scipy.sparse as sp
from joblib.hashing import NumpyHasher

from skde.matrix.container import is_anndata
from skde.matrix.tiles import load

_NUMERICS = ("numpy", "scipy", "sklearn", "pandas", "numba")
# What Python, pickling or dataclasses add to a class or a module, and that says nothing new.
_INCIDENTAL = re.compile("_abc_impl|__(slotnames|dataclass_.*|annot.*|firstlineno|builtins|spec)__")


def fingerprint(*things: Any) -> str:
    """Return a hash that is the same in every process, and changes if any of ``things`` does.

    The user's own classes and functions count by their code and by all that it refers to.
    Installed ones count by name and version.
    """
    return _Hasher().hash((_library(), things))


class _Hasher(NumpyHasher):
    """joblib's hash, with stand-ins for what a pickle knows only by name or by memory layout."""

    def __init__(self) -> None:
        super().__init__()
        self.stand_ins: dict[int, tuple[Any, list]] = {}

    def save(self, thing: Any) -> None:
        if id(thing) not in self.stand_ins and (parts := _code(thing) or _data(thing)) is not None:
            self.stand_ins[id(thing)] = thing, list(parts)  # one list each, so that cycles end
        super().save(self.stand_ins.get(id(thing), [thing])[-1])


def _code(thing: Any) -> Any:
    if isinstance(thing, FunctionType):
        # A decorator from a library holds the user's function in its closure.
        scope, closure = thing.__globals__, thing.__closure__
        if version := _installed(scope.get("__name__") or ""):
            return version, thing.__qualname__, closure
        names = sorted(_names(thing.__code__))
        used = list(map(scope.get, names)), _sources([*names, scope.get("__package__")], {})
        return thing.__code__, thing.__defaults__, thing.__kwdefaults__, closure, used
    if isinstance(thing, type | ModuleType):
        if version := _installed(thing.__module__ if isinstance(thing, type) else thing.__name__):
            return version, thing.__name__
        members = [item for item in vars(thing).items() if not _INCIDENTAL.fullmatch(item[0])]
        return thing.__name__, getattr(thing, "__bases__", ()), members
    if isinstance(thing, CodeType):  # a notebook has no source file, and a file can be edited
        return thing.co_code, thing.co_consts, thing.co_names
    if isinstance(thing, MethodType):
        return thing.__func__, thing.__self__
    if isinstance(thing, property | cached_property):
        return [thing.fget if isinstance(thing, property) else thing.func]
    if isinstance(thing, CellType):
        return [None if thing == CellType() else thing.cell_contents]
    is_wrapper = callable(thing) and getattr_static(thing, "__wrapped__", None)  # such as numba's
    return [thing.__wrapped__] if is_wrapper or isinstance(thing, classmethod) else None


def _data(thing: Any) -> Any:
    if isinstance(thing, str | bytes | int | float | list | tuple | np.ndarray):
        return None
    if isinstance(thing, Mapping | frozenset):
        return thing.items() if isinstance(thing, Mapping) else [set(thing)]
    if hasattr(thing, "get_params"):
        return type(thing), thing.get_params(deep=False)
    if is_anndata(thing):
        layers = {name: load(values) for name, values in thing.layers.items()}
        main = None if thing.X is None else load(thing.X)
        raw = thing.raw and (load(thing.raw.X), thing.raw.var)
        return main, layers, raw, thing.obs, thing.var, thing.uns.get("log1p")
    if isinstance(thing, pd.DataFrame):
        return thing.index, thing.attrs, [(name, column.array) for name, column in thing.items()]
    if isinstance(thing, pd.Categorical):
        return thing.codes, thing.categories
    if isinstance(thing, pd.Index | pd.api.extensions.ExtensionArray):
        return [repr(thing.tolist())]
    if sp.issparse(thing):
        rows = thing.tocsr()
        return rows.shape, rows.data, rows.indices, rows.indptr
    if hasattr(thing, "is_directed"):  # networkx, whose graphs cache views as they are used
        return [list(thing.edges(data="weight"))]
    try:
        thing.__reduce_ex__(3)
    except (PicklingError, TypeError):  # locks, files and the like hold no settings
        return [type(thing)]
    return None


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(c) for c in code.co_consts if isinstance(c, CodeType)))


def _sources(names: Iterable[str | None], found: dict[Path, bytes]) -> list[bytes]:
    """Read the user's modules of these names, and theirs: a function may import them as it runs."""
    for top in sorted({name.partition(".")[0] for name in names if name} - {"skde"}):
        for place in (Path(folder, top) for folder in sys.path if not _is_library(folder)):
            for path in (place.with_suffix(".py"), *sorted(place.rglob("*.py"))):
                if path.is_file() and path not in found:
                    found[path] = path.read_bytes()
                    imports = re.findall(r"(?m)^\s*(?:from|import) (.*)", path.read_text("latin-1"))
                    _sources(re.findall(r"\w+", " ".join(imports)), found)
    return list(found.values())


@cache
def _library() -> str:
    """Identify skde by its source, which an editable install changes without a new version."""
    sources = [path.read_bytes() for path in sorted(Path(__file__).parents[2].rglob("*.py"))]
    return joblib.hash((sources, [_installed(name) for name in _NUMERICS]))


def _installed(module: str) -> str | None:
    """Return the name and version of a library's module, and None for the user's own."""
    top = module.partition(".")[0]
    package = sys.modules.get(top)
    is_known = top == "skde" or top in sys.stdlib_module_names
    if top == "__main__" or not (is_known or _is_library(getattr(package, "__file__", None) or "")):
        return None
    return f"{module} {getattr(package, '__version__', '')}"


def _is_library(path: str) -> bool:
    is_standard = Path(path).is_relative_to(Path(re.__file__).parents[1])
    return is_standard or bool({"site-packages", "dist-packages"} & {*Path(path).parts})

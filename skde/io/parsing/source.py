"""Open a user's file, and turn a parser's failure into one message that names the file."""

import bz2
import gzip
import lzma
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import IO, Any

FilePath = str | PathLike[str]

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
MAX_LINE = 32_000_000
MAX_CELLS = 200_000_000
MAX_GENES = 5_000_000


class FileError(ValueError):
    """A fault in a file, already worded for its user."""

    def __init__(self, path: FilePath, problem: str) -> None:
        super().__init__(path, problem)

    def __str__(self) -> str:
        return "{}: {}".format(*self.args)


def warn(source: str, problem: str) -> None:
    """Report what was dropped, renamed or suspicious in a file."""
    warnings.warn(f"{source}: {problem}", stacklevel=3)


def suffix(path: Path) -> str:
    """Return the format's suffix in lower case: ``.tsv`` for ``counts.TSV.gz``."""
    name = Path(path.name.lower())
    return Path(name.stem).suffix if name.suffix in OPENERS else name.suffix


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Word whatever a parser raises on a damaged file; each library has its own exceptions."""
    if not path.stat().st_size and path.is_file():
        raise FileError(path, "is empty.")
    try:
        yield
    except (FileError, ImportError, PermissionError, Warning):
        raise
    except UnicodeDecodeError as error:
        problem = f"is not {what}, or its text is not UTF-8. In Excel, save as 'CSV UTF-8'."
        raise FileError(path, problem) from error
    except MemoryError as error:
        problem = "does not fit in memory. An .h5ad or Zarr file can be read with backed=True."
        raise FileError(path, problem) from error
    except Exception as error:
        cause = str(error).strip()[:300] or type(error).__name__
        raise FileError(path, f"cannot be read as {what} ({cause}).") from error


def open_text(path: Path) -> IO[str]:
    """Open UTF-8 text, compressed or not, with any line ends."""
    return OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig")


def lines(path: Path, handle: IO[str]) -> Iterator[str]:
    """Yield lines, refusing an endless one before it fills the memory."""
    while line := handle.readline(MAX_LINE):
        if len(line) == MAX_LINE:
            raise FileError(path, f"has a line of over {MAX_LINE:,} characters, the limit.")
        if "\0" in line:
            raise FileError(path, "holds NUL bytes, so it is not UTF-8 text.")
        yield line


def require(module: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"{purpose} needs {module}: pip install {module}") from error


def check_shape(path: Path, n_cells: int, n_genes: int) -> None:
    """Refuse a header that promises an absurd matrix, before any memory is set aside for it."""
    if n_cells > MAX_CELLS or n_genes > MAX_GENES:
        raise FileError(
            path,
            f"declares {n_cells:,} cells and {n_genes:,} genes; the limits are {MAX_CELLS:,} and "
            f"{MAX_GENES:,}.",
        )

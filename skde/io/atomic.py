"""Write a file so that an interruption leaves the earlier one whole."""

from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def atomic_path(path: str | PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` when the block ends without an error.

    Parameters
    ----------
    path : path-like
        The file to write. Its folder is created if need be.

    Yields
    ------
    Path
        Where to write. It has the same file name, for writers that go by the suffix.
    """
    with atomic_folder(Path(path).parent) as folder:
        yield folder / Path(path).name


@contextmanager
def atomic_folder(target: Path) -> Iterator[Path]:
    """Yield a folder whose files move into ``target`` when the block ends without an error."""
    target.mkdir(parents=True, exist_ok=True)
    # Inside the target, since a rename is only atomic within one file system.
    with TemporaryDirectory(dir=target, prefix=".skde-") as folder:
        yield Path(folder)
        for file in sorted(Path(folder).iterdir()):
            file.replace(target / file.name)

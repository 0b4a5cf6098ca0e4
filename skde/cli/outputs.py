"""Write a command's files as one set: all of them are replaced, or none."""

import hashlib
import os
import platform
import shutil
import signal
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import orjson

from skde.io.atomic import atomic_folder

CACHE = ".skde-cache"
_LIBRARIES = ("skde", "numpy", "scipy", "pandas", "scikit-learn", "numba", "anndata", "formulaic")


def check_outputs(out: Path, names: Iterable[str], inputs: Iterable[Any] = ()) -> None:
    """Refuse a folder that cannot take the files, or in which one of them is an input."""
    paths = [path for path in inputs if isinstance(path, Path)]
    for target in (out / name for name in names):
        if target.is_dir():
            raise click.ClickException(f"{target} is a folder. Choose another --out.")
        if target.exists():
            if any(map(target.samefile, paths)):
                raise click.ClickException(
                    f"{target} is an input, and would be overwritten. Choose another --out."
                )
            target.open("r+b").close()  # fails if it is read-only, or Excel has it open
    nearest = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    try:
        TemporaryDirectory(dir=nearest, prefix=".skde-").cleanup()
    except OSError as error:
        raise click.ClickException(f"Cannot write to --out {out}: {error.strerror}.") from None


@contextmanager
def staged(out: Path, optional: Iterable[str] = (), stale: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield an atomic folder for ``out``; no signal can interrupt the move of its files.

    Then ``stale`` goes, and whatever killed runs had staged of these or the ``optional`` files.
    """
    with ExitStack() as afterwards:
        with atomic_folder(out) as folder:
            yield folder
            names = sorted(file.name for file in folder.iterdir())
            check_outputs(out, names)
            for number in (signal.SIGINT, signal.SIGTERM):
                afterwards.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN))
            for file in stale:
                file.unlink(missing_ok=True)
        for left in out.glob(".skde-*"):
            inside = {file.name for file in left.rglob("*") if not file.is_dir()}
            if left.is_dir() and left.name != CACHE and inside <= {*names, *optional}:
                shutil.rmtree(left, ignore_errors=True)
    click.echo(f"Wrote to {out}{os.sep}: {', '.join(names)}")


def is_recorded(file: Path, record: Path) -> bool:
    """Tell whether ``file`` is just as the run of ``record`` wrote it, and so not the user's."""
    try:
        return orjson.loads(record.read_bytes())["files"][file.name] == _digest(file)
    except (OSError, ValueError, LookupError, TypeError):
        return False


def _digest(file: Path) -> str:
    with file.open("rb") as handle:
        return hashlib.file_digest(handle, "sha256").hexdigest()


def write_record(path: Path, warned: list[str], **record: Any) -> None:
    """Record what was run. It is strict JSON: a number that is not finite becomes null."""
    context = click.get_current_context()
    record = {
        "command": context.info_name,
        "options": context.params,
        "finished": datetime.now(UTC).replace(microsecond=0),
        **record,
        "warnings": warned,
        "files": {file.name: _digest(file) for file in sorted(path.parent.iterdir())},
        "versions": {"python": platform.python_version(), **{n: version(n) for n in _LIBRARIES}},
    }
    style = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    path.write_bytes(orjson.dumps(record, default=str, option=style))

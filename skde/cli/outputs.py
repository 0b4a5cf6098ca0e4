"""Write a command's files as one set: all of them are replaced, or none."""

import os
import platform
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
def staged(out: Path) -> Iterator[Path]:
    """Yield an atomic folder for ``out``; Ctrl-C cannot interrupt the move of its files."""
    with ExitStack() as afterwards, atomic_folder(out) as folder:
        yield folder
        names = sorted(file.name for file in folder.iterdir())
        check_outputs(out, names)
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        afterwards.callback(signal.signal, signal.SIGINT, handler)
    click.echo(f"Wrote to {out}{os.sep}: {', '.join(names)}")


def write_record(path: Path, warned: list[str], **record: Any) -> None:
    """Record what was run. It is strict JSON: a number that is not finite becomes null."""
    context = click.get_current_context()
    record = {
        "command": context.info_name,
        "options": context.params,
        "finished": datetime.now(UTC).replace(microsecond=0),
        **record,
        "warnings": warned,
        "versions": {"python": platform.python_version(), **{n: version(n) for n in _LIBRARIES}},
    }
    style = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_APPEND_NEWLINE
    path.write_bytes(orjson.dumps(record, default=str, option=style))

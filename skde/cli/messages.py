"""Show the library's errors and warnings as plain text, in the command line's terms."""

import re
import shlex
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from skde.cli.options import METHODS, NONE, OPTIONS

_NAMES = {title: name for name, title in METHODS.items()}
_QUOTED = r"""'[^']*'|"[^"]*\""""
_VALUE = rf"{_QUOTED}|None|True|False|-?\d+(?:\.\d+)?"
# Quoted text comes first and is passed over: it is the user's own labels.
_PYTHON = re.compile(
    rf"(?<![\w/\\.-])(?:{_QUOTED}"
    rf"|(?P<method>{'|'.join(_NAMES)})\((?P<arguments>\w+=(?:{_VALUE}))\)"
    rf"|(?P<name>[A-Za-z]\w*)(?:=(?P<value>{_VALUE})|(?![\w/\\]|\.\w)))"
)
_SETTINGS = (
    "library_size_key",
    "control_genes",
    "min_cells",
    "input_scale",
    "filter_genes",
    "fdr_scope",
    "reference_genes",
)


@contextmanager
def plain_messages(traceback: bool) -> Iterator[list[str]]:
    """Print each warning once and collect it; end on a user's mistake with one message."""
    warned: list[str] = []

    def show(message: Any, *_: Any) -> None:
        text = translate(str(message))
        if text not in warned:
            warned.append(text)
            click.echo(f"Warning: {text}", err=True)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", category=UserWarning)
        warnings.showwarning = show  # type: ignore[assignment]
        try:
            yield warned
        except (ValueError, OSError, ImportError, MemoryError) as error:
            if traceback or isinstance(error, BrokenPipeError):  # click ends quietly on the latter
                raise
            raise click.ClickException(translate(str(error) or "Out of memory.")) from error


def translate(message: str) -> str:
    """Rewrite the parameters that have options, and add a line on how to give the others."""
    hints = []

    def rewrite(match: re.Match) -> str:
        name, value = match["name"], match["value"]
        if match["method"]:
            argument, _, value = match["arguments"].partition("=")
            return f"--method {_NAMES[match['method']]} {_option(argument, value)}"
        if name in OPTIONS and (value or "_" in name):
            return _option(name, value)
        if name in _NAMES and match.start():  # at the start, it is the method in use
            hints.append(f"{name} is --method {_NAMES[name]}")
        elif value and not value[0].isdigit():
            return _option(name, value)
        elif name == "gene_key":
            return "--gene-key"
        elif name in _SETTINGS:
            hints.append(f"{name} is --set {name}=VALUE")
        return match[0]

    message = _PYTHON.sub(rewrite, message)
    message = message.replace("Set --", "Use --").replace(" set --", " use --")
    return f"{message}\n({'; '.join(dict.fromkeys(hints))})" if hints else message


def _option(name: str, value: str | None) -> str:
    if value is None:
        return OPTIONS[name]
    text = NONE if value == "None" else value[1:-1] if value[0] in "'\"" else value
    text = text if text == shlex.quote(text) else f'"{text}"'  # Windows has no single quotes
    return f"{OPTIONS[name]} {text}" if name in OPTIONS else f"--set {name}={text}"


def step(text: str) -> None:
    """Say what is being done, apart from the tables on standard output."""
    click.echo(f"{text} ...", err=True)


def show_table(heading: str, table: Any) -> None:
    """Print a table, without its middle if it is long or wide."""
    text = table.to_string(max_rows=60, max_cols=12, index_names=False, na_rep="-")
    click.secho(f"\n{heading}", bold=True)
    click.echo("\n".join(f"  {line}".rstrip() for line in text.splitlines()))

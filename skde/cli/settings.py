"""Build estimators from ``--method``, ``--set`` and the network options."""

import ast
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

import skde
from skde.base import DifferentialExpression
from skde.cli.options import METHODS, NONE, OPTIONS
from skde.io.parsing.source import suffix
from skde.validation.choices import listing, unknown

_WORDS = {"none": None, "true": True, "false": False}
_NETWORK_FILTERS = ("organism", "min_score", "string_info")


def literal(text: str) -> Any:
    """Read a number, flag, list or dict; anything else is text. Nothing is ever evaluated."""
    text = text.strip()
    try:
        return _WORDS[text.lower()] if text.lower() in _WORDS else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def make_estimators(names: Iterable[str], settings: Iterable[str]) -> dict[str, Any]:
    """Return the methods by name. A setting goes to all that take it, or to ``METHOD.PARAM``'s."""
    methods = {name: getattr(skde, METHODS[name])() for name in names}
    values = _read_settings(settings)
    # The evidence comes before its own parameters, and what is general before what is particular.
    for owner, name in sorted(values, key=lambda key: (key[1].count("__"), key[0])):
        if owner and owner not in methods:
            raise click.ClickException(f"--set: {unknown('method in this run', owner, methods)}")
        _apply({owner: methods[owner]} if owner else methods, name, values[owner, name])
    for method in methods.values():
        method.stages()  # checks the parameters
    return methods


def _apply(methods: dict[str, Any], name: str, value: Any) -> None:
    if name.startswith("evidence__") and "mrf" in methods and methods["mrf"].evidence is None:
        methods["mrf"].evidence = skde.Limma()
    takers = [method for method in methods.values() if name in method.get_params()]
    if not takers:
        known = {key for method in methods.values() for key in method.get_params()}
        known = {key for key in known if key.removeprefix("evidence__") not in OPTIONS}
        error = unknown(f"parameter of {' or '.join(methods)}:", name, sorted(known))
        raise click.ClickException(f"--set: {error}")
    for method in takers:
        method.set_params(**{name: _evidence(value) if name == "evidence" else value})


def _read_settings(settings: Iterable[str]) -> dict[tuple[str, str], Any]:
    values: dict[tuple[str, str], Any] = {}
    for setting in settings:
        target, equals, text = (part.strip() for part in setting.partition("="))
        owner, _, name = target.rpartition(".")
        if not (name and equals):
            raise click.ClickException(
                f"--set takes PARAM=VALUE, such as alpha=0.1, not {setting!r}."
            )
        if name in OPTIONS:
            raise click.ClickException(f"{name} has an option of its own: use {OPTIONS[name]}.")
        if (owner, name) in values:
            raise click.ClickException(f"--set gives {target} twice.")
        values[owner, name] = literal(text)
    return values


def _evidence(name: Any) -> DifferentialExpression | None:
    if name is None:
        return None
    tests = [test for test in METHODS if test != "mrf"]
    if str(name).lower() not in tests:
        raise click.ClickException(f"--set: {unknown('evidence', name, tests)}")
    return getattr(skde, METHODS[name.lower()])()


def add_networks(methods: dict[str, Any], given: dict[str, Any]) -> None:
    """Read the networks for the MRF, and refuse them if there is no MRF to use them."""
    named = [name for name in ("gene_network", "cell_network") if given[name] is not None]
    if named and "mrf" not in methods:
        raise click.ClickException(
            f"{OPTIONS[named[0]]} is for --method mrf; {listing(methods)} cannot use a network."
        )
    filters = {name: given[name] for name in _NETWORK_FILTERS if given[name] is not None}
    if filters and "gene_network" not in named:
        raise click.ClickException(f"{OPTIONS[next(iter(filters))]} needs --gene-network.")
    for name in named:
        network = given[name]
        if isinstance(network, Path):
            own = filters if name == "gene_network" else {}
            network = _read_network(network, given["decimal"], own)
        elif network == NONE:
            network = None
        methods["mrf"].set_params(**{name: network})


def _read_network(path: Path, decimal: str | None, filters: dict[str, Any]) -> Any:
    if suffix(path) != ".gmt":
        return skde.io.read_network(path, decimal=decimal, **filters)
    if filters:
        raise click.ClickException(f"{OPTIONS[next(iter(filters))]} cannot filter gene sets.")
    return skde.io.read_gene_sets(path)

"""``skde audit``, ``plan`` and ``compare``: score methods where the truth is known."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import joblib
import pandas as pd
from matplotlib.figure import Figure

from skde.cli.inputs import open_study, show_samples
from skde.cli.messages import show_table, step, translate
from skde.cli.outputs import CACHE, check_outputs, staged, write_record
from skde.cli.settings import add_networks, make_estimators
from skde.introspection import tests_cells
from skde.io import write_tsv
from skde.io.parsing.source import require
from skde.plotting import comparison_boxplot, power_curve
from skde.report.summaries import parameters
from skde.simulation import audit, compare, plan, summarize

_SUFFIXES = (".tsv", "_repeats.tsv", ".png", ".json")


def run_audit(given: dict[str, Any], warned: list[str]) -> None:
    """Shuffle the user's donors, spike effects into their counts, and score each method."""
    methods, adata = _open("audit", given)
    step(f"Fitting to {given['repeats']} shuffles of the donors")
    rows = audit(methods, adata, per_repeat=True, **_harness(given))
    _finish("audit", given["out"], rows, "power", methods, warned)
    click.echo(
        "\nnull: nothing differs, so its FDR is the chance of any call. shared: spiked effects "
        "follow the\ncell types and the network. scattered: they follow neither."
    )


def run_plan(given: dict[str, Any], warned: list[str]) -> None:
    """Draw larger studies like the pilot, and score each method at each size."""
    methods, adata = _open("plan", given)
    step(f"Fitting to {given['repeats']} draws of each size")
    options = {k: given[k] for k in ("n_donors", "n_cells", "effect_size") if given[k] is not None}
    table = plan(methods, adata, **options, **_harness(given))
    figure = Figure((7, 4.2), layout="constrained")
    power_curve(table, ax=figure.subplots())
    with staged(given["out"]) as folder:
        write_tsv(table, folder / "plan.tsv")
        figure.savefig(folder / "plan.png", dpi=130)
        settings = {name: parameters(method) for name, method in methods.items()}
        write_record(folder / "plan.json", warned, parameters=settings)
    shown = table.set_index(["method", "n_donors"]).drop(columns=["error", "fdr_se"])
    show_table("Means over the repeats", shown.dropna(axis=1, how="all").round(3))


def run_comparison(given: dict[str, Any], warned: list[str]) -> None:
    """Simulate each scenario repeatedly, and score each method on the same draws."""
    methods = _prepare("compare", given)
    step(f"Fitting to {given['repeats']} draws of {', '.join(given['scenarios'])}")
    with _cluster(given["scheduler"]):
        rows = compare(
            methods, list(dict.fromkeys(given["scenarios"])), per_repeat=True, **_harness(given)
        )
    _finish("compare", given["out"], rows, "tpr", methods, warned)


def _open(command: str, given: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    methods = _prepare(command, given)
    add_networks(methods, given)
    adata, shared = open_study(given, backed=True)
    for method in methods.values():
        method.set_params(**shared, layer=given["layer"], reference=given["reference"])
    first = next(iter(methods.values()))
    show_samples(adata, first, tests_cells(first))
    return methods, adata


def _prepare(command: str, given: dict[str, Any]) -> dict[str, Any]:
    check_outputs(given["out"], [command + suffix for suffix in _SUFFIXES], given.values())
    methods = make_estimators(given["methods"], given["settings"])
    if any(method.n_jobs != -1 for method in methods.values()):
        raise click.ClickException(f"{command} runs each fit on one thread. Use --jobs for n_jobs.")
    return methods


def _harness(given: dict[str, Any]) -> dict[str, Any]:
    own = {name: given[name] for name in ("repeats", "n_jobs", "random_state")}
    return own | {"cache": given["out"] / CACHE}


@contextmanager
def _cluster(address: str | None) -> Iterator[None]:
    if address is None:
        yield
        return
    distributed = require("distributed", "--scheduler")
    with distributed.Client(address), joblib.parallel_config(backend="dask"):
        yield


def _finish(
    command: str, out: Path, rows: pd.DataFrame, power: str, methods: dict, warned: list[str]
) -> None:
    table = summarize(rows)
    failures = table[table["failed"] > 0].drop_duplicates(["method", "error"])
    for method, error in zip(failures["method"], failures["error"], strict=True):
        warned.append(f"{method} failed: {translate(error)}")
        click.echo(f"Warning: {warned[-1]}", err=True)
    if not table["repeats"].any():
        raise click.ClickException("Every fit failed, so nothing was written.")

    figure = Figure((min(4 + 0.3 * len(table), 18), 6.4), layout="constrained")
    for metric, ax in zip(("fdr", power), figure.subplots(2), strict=True):
        comparison_boxplot(rows, metric, ax=ax)
    with staged(out) as folder:
        summary, repeats, picture, record = (folder / (command + end) for end in _SUFFIXES)
        write_tsv(table, summary)
        write_tsv(rows, repeats)
        figure.savefig(picture, dpi=130)
        write_record(record, warned, parameters={n: parameters(m) for n, m in methods.items()})

    shown = table.set_index(["scenario", "method"])
    verdict = shown["fdr_exceeded"].map({True: "FDR exceeded", False: ""})
    verdict = verdict.mask(shown["failed"] > 0, shown["failed"].astype(str) + " failed " + verdict)
    digits = {"false_calls": 1, "true_calls": 1, "fdr": 3, "fdr_se": 3, power: 3, "seconds": 2}
    shown = shown[list(digits)].round(digits).rename(columns={power: "power"})
    show_table("Means over the repeats", shown.assign(**{"": verdict}))

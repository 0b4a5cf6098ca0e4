"""What ``skde run`` says of the samples: their faults, their variance and their cell types."""

from collections.abc import Callable
from functools import cache
from textwrap import fill
from typing import Any

import click
import pandas as pd

from skde.cli.messages import show_table, translate
from skde.data.formula import parse_formula, quote
from skde.expression import read_expression
from skde.samples.checks import check_samples
from skde.samples.composition import Composition
from skde.samples.partition import variance_partition

_MOST_SHOWN = 12
_HEADINGS = {
    "checks": "Checks of the samples",
    "variance": "Variance between samples, mean share over genes",
    "composition": "Proportions of the cell types",
}


def examine_samples(method: Any, adata: Any, sums: Any) -> dict[str, Any]:
    """Answer each question with a table's rows, or with why the study cannot answer it.

    Proportions come from the labels of ``adata``, since ``sums`` lacks the small groups of cells.
    """

    # Where the method tested cells, they are summed here, once for both questions.
    samples = cache(lambda: read_expression(sums, method))

    def answer(question: Callable[[], pd.DataFrame]) -> list[dict] | str:
        try:
            return question().to_dict("records")
        except ValueError as error:
            return translate(str(error))

    def variance() -> pd.DataFrame:
        formula = parse_formula(method.design_ or quote(method.condition_key))
        try:
            terms = [*formula.columns, *filter(None, [formula.block])]
            shares = variance_partition(samples(), terms, method=method)
        except ValueError:  # a random intercept may have a level for each sample
            shares = variance_partition(samples(), formula.columns, method=method)
        return shares.drop(columns="gene").groupby("cell_type", sort=False).mean().reset_index()

    def composition() -> pd.DataFrame:
        shared = {name: getattr(method, name) for name in Composition().get_params()}
        found = {"donor_key": method.donor_key_, "design": method.design_}
        return Composition(**shared | found).fit(adata).results_

    questions = (lambda: check_samples(samples(), method=method), variance, composition)
    return dict(zip(_HEADINGS, map(answer, questions), strict=True))


def messages(answers: dict[str, Any]) -> list[str]:
    """Return the findings of the checks."""
    rows = answers["checks"]
    return [] if isinstance(rows, str) else [row["message"] for row in rows]


def show_answers(answers: dict[str, Any]) -> None:
    """Print the answers. The findings come last, where they will be seen."""
    for name, rows in reversed(answers.items()):
        if isinstance(rows, str) or name == "checks":
            lines = [f"Not done: {rows}"] if isinstance(rows, str) else messages(answers)
            if len(lines) > _MOST_SHOWN:
                lines[_MOST_SHOWN:] = [f"run.json has {len(lines) - _MOST_SHOWN} more."]
            click.secho(f"\n{_HEADINGS[name]}", bold=True)
            for line in lines or ["Nothing was found."]:
                click.echo(fill(line, 100, initial_indent="  ", subsequent_indent="    "))
        elif name == "variance":
            show_table(_HEADINGS[name], pd.DataFrame(rows).set_index("cell_type").round(2))
        else:
            table = pd.DataFrame(rows).set_index(["contrast", "cell_type"])
            shown = ["mean_reference", "mean_test", "log2_fold_change", "padj", "significant"]
            show_table(_HEADINGS[name], table[shown].round(3))

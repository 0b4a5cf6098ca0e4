"""``skde demo``: the two headline methods on a simulated study, against the truth."""

import os
from pathlib import Path
from typing import Any

import click
import pandas as pd

from skde import MRFDifferentialExpression, RankCompV3
from skde.cli.analysis import sum_cells
from skde.cli.findings import FILES, stale_findings, write_findings
from skde.cli.follow_up import OPTIONAL
from skde.cli.inputs import show_samples
from skde.cli.messages import show_table, step
from skde.cli.outputs import check_outputs, staged
from skde.io import write_tsv
from skde.metrics import evaluate
from skde.simulation import make_cohort

_STUDY, _NETWORK, _TRUTH, _RANKCOMP = _OWN_FILES = (
    "demo_study.h5ad",
    "demo_network.tsv",
    "demo_truth.tsv",
    "demo_rankcompv3.tsv",
)


def run_demo(out: Path, warned: list[str]) -> None:
    """Fit both methods, write the MRF's results with the study itself, and score both."""
    check_outputs(out, FILES + _OWN_FILES)
    step("Simulating a study")
    study = make_cohort(n_genes=1000, n_cell_types=4, n_donors=6, n_cells=40)
    mrf = MRFDifferentialExpression(gene_network=study.gene_network, reference="ctrl")
    methods: dict[str, Any] = {"MRF": mrf, "RankCompV3": RankCompV3(reference="ctrl")}
    show_samples(study.adata, mrf, by_cell=False)
    step("Testing (the first run also compiles, which takes a while)")
    samples = sum_cells(study.adata, mrf)
    for method in methods.values():
        method.fit(samples)
    scores = pd.DataFrame([evaluate(method, study) for method in methods.values()], list(methods))
    counts = scores[["calls", "true_calls", "false_calls"]].astype(int)
    scores = counts.assign(fdr=scores["fdr"], power=scores["tpr"])

    step("Writing the results and the report")
    with staged(out, OPTIONAL, stale_findings(out)) as folder:
        study.adata.write_h5ad(folder / _STUDY)
        write_tsv(study.gene_network, folder / _NETWORK)
        write_tsv(study.truth, folder / _TRUTH)
        write_tsv(methods["RankCompV3"], folder / _RANKCOMP)
        write_findings(
            folder,
            mrf,
            samples,
            warned,
            title="Differential expression in a simulated study",
            sources={"input": _STUDY, "gene_network": _NETWORK},
            against_truth=scores.to_dict("index"),
        )
    n_true = study.truth["changed"].sum()
    show_table(f"Calls at FDR {mrf.alpha:g}, against {n_true:,} true changes", scores.round(3))
    click.echo(
        "\nOne small study gives a rough FDR; 'skde compare cohort --out out' averages many.\n"
        f"Open {out}{os.sep}report.html. To run the MRF as you would on your own files:\n"
        f"  skde run {out / _STUDY} --reference ctrl --gene-network {out / _NETWORK} --out out"
    )

import numpy as np
import pytest

import skde
from skde.metrics import evaluate
from skde.simulation import make_cohort, plan, spike_in

QUICK = {"repeats": 3, "n_jobs": 1, "effect_size": 0.7}


@pytest.mark.parametrize("paired", [False, True])
def test_half_of_the_donors_predict_the_power_of_all(paired):
    options = {"n_genes": 1500, "n_cell_types": 2, "fraction_changed": 0, "mean_count": 1}
    pilot, whole = (
        make_cohort(n_donors=n, paired=paired, pseudobulk=True, **options) for n in (4, 8)
    )
    method = skde.Limma(design=whole.design, n_jobs=1)
    studies = [spike_in(whole, effect_size=0.7, random_state=seed) for seed in range(3)]
    power = np.mean([evaluate(method.fit(own.adata), own)["tpr"] for own in studies])
    table = plan(method, pilot.adata, n_donors=8, **QUICK)
    assert 0.2 < power < 0.95 and table["power"][0] == pytest.approx(power, rel=0.2)


def test_power_rises_with_donors_and_cells_from_a_pilot_of_controls():
    adata = make_cohort(n_genes=600, n_cell_types=2).adata
    controls = adata[adata.obs["condition"] == "ctrl"].copy()
    table = plan(skde.Limma(), controls, n_donors=[5, 15], n_cells=[20, 400], **QUICK)
    power = table.pivot(index="n_donors", columns="n_cells", values="power").to_numpy()
    assert (np.diff(power, axis=0) > 0).all() and (np.diff(power, axis=1) > 0).all()
    assert not table["failed"].any() and table["fdr"].mean() < 0.1


def test_what_cannot_be_planned():
    adata = make_cohort(n_genes=300, n_cell_types=1, pseudobulk=True).adata
    uncounted = adata.copy()
    del uncounted.obs["n_cells"]
    pairs = make_cohort(n_genes=300, n_donors=2, paired=True)
    for method, pilot, options, message in [
        (skde.Limma(), adata, {"n_donors": [1]}, "n_donors must be"),
        (skde.Limma(), adata, {"n_donors": []}, "n_donors must be"),
        (skde.Limma(), uncounted, {"n_cells": 50}, "needs a pilot of cells"),
        (skde.Wilcoxon(unit="cell"), adata, {}, "counts of samples"),
        (skde.Limma(design=pairs.design), pairs.adata, {}, "too small"),
    ]:
        with pytest.raises(ValueError, match=message):
            plan(method, pilot, **QUICK, **options)

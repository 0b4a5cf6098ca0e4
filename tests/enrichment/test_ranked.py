import numpy as np
import pandas as pd
import pytest

import skde
from skde.enrichment import camera
from tests.common.methods import make, over
from tests.fixtures.bulk import read_r, read_study
from tests.studies import N_UP, make_cells

SETS = {f"set{i}": [f"g{25 * i + j}" for j in range(25)] for i in range(20)}


@pytest.mark.parametrize("threshold", [0, 1])
@pytest.mark.parametrize("name", ["paired", "covariate", "slope", "interaction"])
def test_it_equals_limma(name, threshold):
    study, theirs = read_study(name), read_r(name, "camera")
    de = skde.Limma(design=study.design, contrast=study.term, sample_key=None)
    de.set_params(correct_depth=name != "interaction")  # R tests those that rest on zeros
    de.set_params(min_log2_fold_change=threshold).fit(study.counts, study.labels)
    ours, preset = (
        camera(de, SETS, correlation=own).set_index("gene_set").loc[theirs.index]
        for own in (None, 0.01)
    )
    columns = ["n_set", "correlation", "pvalue", "padj"]
    np.testing.assert_allclose(
        ours[columns], theirs[["NGenes", "Correlation", "PValue", "FDR"]], 1e-6
    )
    np.testing.assert_allclose(preset["pvalue"], theirs["Preset"], 1e-6)
    assert ours["direction"].tolist() == theirs["Direction"].str.lower().tolist()


@over(["mrf", "limma", "deseq2", "wilcoxon"])
def test_genes_that_move_together_by_chance_are_not_called(name):
    rng = np.random.default_rng(0)
    logs = rng.normal(0, 0.3, (12, 20)).repeat(25, axis=1) + rng.normal(0, 0.2, (12, 500))
    counts = rng.poisson(200 * np.exp(logs))
    de = make(name, sample_key=None).fit(pd.DataFrame(counts).add_prefix("g"), list("ab" * 6))
    assert not camera(de, SETS)["significant"].any()
    assert camera(de, SETS, correlation=0)["significant"].sum() > 5


@over()
def test_a_set_that_rises_is_called(name):
    cells = make_cells()
    sets = {"up": cells.var_names[:N_UP], "other": cells.var_names[50:60]}
    table = camera(make(name).fit(cells), sets).query("significant")
    assert table[["gene_set", "direction"]].to_numpy().tolist() == [["up", "up"]] * 2


def test_what_cannot_be_tested():
    cells = make_cells()
    de, sets = skde.EdgeR().fit(cells), {"up": cells.var_names[:N_UP]}
    assert camera(de.results_, sets, correlation=0.01).equals(camera(de, sets, correlation=0.01))
    with pytest.raises(ValueError, match="Pass the fitted method"):
        camera(de.results_, sets)
    with pytest.raises(ValueError, match="joint test"):
        camera(skde.Limma(contrast="omnibus").fit(cells), sets)
    with pytest.raises(ValueError, match="two or more outside it"):
        camera(de, {"all": cells.var_names})
    with pytest.raises(ValueError, match="No tested gene is in any"):
        camera(de, {"mouse": ["Isg15"]})

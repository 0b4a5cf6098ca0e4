"""Input that cannot be right gets an error that says what to do."""

import numpy as np
import pytest

import skde
from tests.common.methods import ANY_SCALE, COUNTS_ONLY, make, over

FLAWS = {np.nan: "NaN", np.inf: "infinity", -np.inf: "infinity", -1: "negative", 0.5: "not whole"}


@over()
def test_values_that_are_not_counts_and_the_layer_that_holds_some(name, adata):
    adata.layers["umis"] = adata.X.copy()
    adata.layers["counts"] = adata.X / adata.X.sum(axis=1, keepdims=True)
    with pytest.raises(ValueError, match=r"Layer 'counts'.*not whole.*layer='umis'"):
        make(name, layer="counts").fit(adata)
    for value, message in FLAWS.items():
        adata.X[-1, -1] = value
        with pytest.raises(ValueError, match=f"{message}.*layer='umis'"):
            make(name).fit(adata)


def test_pseudobulk_checks_the_values_that_it_sums(adata):
    bulk = skde.PseudoBulk().fit(adata)
    for value, message in FLAWS.items():
        adata.X[-1, -1] = value
        with pytest.raises(ValueError, match=message):
            bulk.transform(adata)


@over(ANY_SCALE)
def test_values_that_other_scales_rule_out(name, adata):
    logs, normalised = np.log1p(adata.X), adata.X / 3
    for scale, value in [("log", np.nan), ("log", -np.inf), ("normalized", -1)]:
        adata.X = logs if scale == "log" else normalised
        adata.X[-1, -1] = value
        with pytest.raises(ValueError, match=FLAWS[value]):
            make(name, input_scale=scale).fit(adata)


@over(COUNTS_ONLY)
def test_models_of_counts_name_a_method_for_other_scales(name, study):
    with pytest.raises(ValueError, match="use Limma"):
        make(name, input_scale="log").fit(study)


@over()
def test_nothing_to_test(name, adata):
    for empty in (adata[:0], adata[:, :0]):
        with pytest.raises(ValueError, match="is empty"):
            make(name).fit(empty)
    with pytest.raises(ValueError, match="nothing to compare"):
        make(name).fit(adata[adata.obs["condition"] == "ctrl"])
    for value in (0, 3):
        adata.X[:] = value
        with pytest.raises(ValueError, match=r"is zero"):
            make(name).fit(adata)


@over()
def test_duplicate_genes_are_named(name, adata):
    X = adata.to_df().rename(columns={"g8": "g7"})
    with pytest.raises(ValueError, match="duplicates: 'g7'"):
        make(name).fit(X, adata.obs)


@over()
def test_a_typo_gets_its_near_match(name, study):
    typos = [
        ("fdr_scope", "stdy", "study"),
        ("reference", "ctlr", "ctrl"),
        ("cell_type_key", "celltype", "cell_type"),
    ]
    for parameter, typed, meant in typos:
        with pytest.raises(ValueError, match=f"'{typed}'.*'{meant}'"):
            make(name, **{parameter: typed}).fit(study)


@over()
def test_every_parameter_is_checked(name, study):
    for parameter in make(name).get_params(deep=False).keys() - {"verbose"}:  # any truth will do
        with pytest.raises(ValueError, match=parameter):
            make(name, **{parameter: -1.5}).fit(study)

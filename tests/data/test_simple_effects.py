import numpy as np
import pandas as pd
import pytest

import skde
from tests.common.methods import WITH_COVARIATES, make, over


def study():
    """In the first ten genes, the drug works at 24 hours only."""
    rng = np.random.default_rng(0)
    labels = pd.DataFrame({"condition": ["ctrl", "drug"] * 18, "hours": np.repeat([0, 6, 24], 12)})
    labels["time"] = labels["hours"].astype(str) + "h"
    means = np.full((36, 100), 100.0)
    means[(labels["condition"] == "drug") & (labels["hours"] == 24), :10] *= 4
    counts = rng.poisson(means * rng.gamma(50, 1 / 50, means.shape))
    return pd.DataFrame(counts).add_prefix("g"), labels


def fit(contrast, design="~ time * condition"):
    return skde.Limma(design=design, contrast=contrast, sample_key=None).fit(*study())


@pytest.mark.parametrize(
    "contrast", ["condition | time=24h", ("condition", "drug", "ctrl", {"time": "24h"})]
)
def test_it_equals_the_sum_of_coefficients(contrast):
    table = fit(contrast).results_
    expected = fit({"condition[T.drug]": 1, "time[T.24h]:condition[T.drug]": 1}).results_
    np.testing.assert_allclose(
        table[["log2_fold_change", "z"]], expected[["log2_fold_change", "z"]]
    )
    assert set(table["contrast"]) == {"drug vs ctrl at time=24h"}
    assert (table[["n_reference", "n_test"]] == 6).all(axis=None)
    assert (table["mean_test"] / table["mean_reference"])[:10].min() > 3


def test_at_an_amount():
    table = fit("condition | hours=24", "~ hours * condition").results_
    weights = {"condition[T.drug]": 1, "hours:condition[T.drug]": 24}
    np.testing.assert_allclose(table["z"], fit(weights, "~ hours * condition").results_["z"])


@over(WITH_COVARIATES)
def test_at_each_level(name):
    de = make(name, design="~ time * condition", contrast="condition | time", sample_key=None)
    changes = de.fit(*study()).results_.groupby("contrast").head(10).groupby("contrast")
    late = changes["log2_fold_change"].median() > 1
    assert late.to_dict() == {f"drug vs ctrl at time={t}h": t == 24 for t in (0, 6, 24)}


def test_against_the_rest():
    de = fit("condition | time=24h").set_params(reference="rest").fit(*study())
    assert de.contrasts_["contrast"].tolist() == [
        f"{c} vs rest at time=24h" for c in ("ctrl", "drug")
    ]


def test_a_level_without_replicates_is_skipped():
    counts, labels = study()
    de = skde.Limma(design="~ time * condition", contrast="condition | time", sample_key=None)
    skipped = de.fit(counts[9:], labels[9:]).skipped_
    assert skipped["contrast"].tolist() == ["drug vs ctrl at time=0h"]
    assert "ctrl has 1" in skipped["reason"][0]


@pytest.mark.parametrize(
    ("contrast", "design", "message"),
    [
        ("condition | time=24h", "~ time + condition", "needs their interaction"),
        ("condition | time=48h", "~ time * condition", "level of 'time'"),
        ("condition | hours", "~ hours * condition", "a number from 0 to 24"),
        ("condition | hours=48", "~ hours * condition", "a number from 0 to 24"),
        ("hours | condition=drug", "~ hours * condition", "two levels of a factor"),
    ],
)
def test_what_is_refused(contrast, design, message):
    with pytest.raises(ValueError, match=message):
        fit(contrast, design)

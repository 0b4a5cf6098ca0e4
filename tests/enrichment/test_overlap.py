import numpy as np
import pandas as pd
import pytest
from scipy import stats

from skde.enrichment import over_representation

GENES = [f"Gene{i}" for i in range(300)]


@pytest.fixture
def results():
    rng = np.random.default_rng(0)
    table = pd.MultiIndex.from_product(
        [["b vs a", "c vs a"], ["T", "B"], GENES], names=["contrast", "cell_type", "gene"]
    ).to_frame(index=False)
    tested = rng.random(len(table)) < 0.8
    return table.assign(
        status=np.where(tested, "ok", "filtered"),
        log2_fold_change=np.where(tested, rng.normal(size=len(table)), np.nan),
        significant=tested & (rng.random(len(table)) < 0.3),
    )


@pytest.fixture
def gene_sets():
    rng = np.random.default_rng(1)
    return {f"set{n}": [f"GENE{i}" for i in rng.integers(400, size=n)] for n in range(2, 90, 7)}


def test_equals_fishers_exact_test(results, gene_sets):
    found = over_representation(results, gene_sets, directions=["up", "down", "any"], max_size=40)
    lists = found.groupby(["contrast", "cell_type", "direction"])
    assert len(lists) == 12
    for (contrast, cell_type, direction), rows in lists:
        own = results[(results["contrast"] == contrast) & (results["cell_type"] == cell_type)]
        own = own[own["status"] == "ok"]
        rule = {"up": "log2_fold_change > 0", "down": "log2_fold_change < 0", "any": "significant"}
        hits = set(own.query(f"significant and {rule[direction]}")["gene"])
        rest = set(own["gene"]) - hits
        sets = {k: {gene.title() for gene in v} & (hits | rest) for k, v in gene_sets.items()}
        assert set(rows["gene_set"]) == {k for k, v in sets.items() if 5 <= len(v) <= 40}
        for row in rows.itertuples():
            inside = sets[row.gene_set]
            counts = [[len(side & inside), len(side - inside)] for side in (hits, rest)]
            assert row.pvalue == pytest.approx(stats.fisher_exact(counts, "greater")[1], rel=1e-9)
            assert set(row.genes.split(";")) - {""} == hits & inside
            expected = len(hits) * len(inside) / len(own)
            assert row.fold_enrichment == pytest.approx(len(hits & inside) / expected)
        ranked = rows["pvalue"].to_numpy() * len(rows) / np.arange(1, len(rows) + 1)
        np.testing.assert_allclose(rows["padj"], np.minimum.accumulate(ranked[::-1])[::-1])


def test_no_significant_genes_gives_an_empty_table(results, gene_sets):
    empty = over_representation(results.assign(significant=False), gene_sets)
    assert empty.empty
    assert list(empty) == list(over_representation(results, gene_sets))


@pytest.mark.parametrize(
    ("sets", "options", "message"),
    [
        ({"ids": ["ENSG1"]}, {}, "same kind of gene name"),
        ("sets.gmt", {}, "read_gene_sets"),
        ({"a": GENES}, {"directions": "upp"}, "Did you mean 'up'"),
        ({"a": GENES}, {"alpha": 5}, "between 0 and 1"),
    ],
)
def test_mistakes(results, sets, options, message):
    with pytest.raises(ValueError, match=message):
        over_representation(results, sets, **options)


def test_the_significant_rows_alone_are_refused(results, gene_sets):
    with pytest.raises(ValueError, match="whole result table"):
        over_representation(results.query("significant"), gene_sets)


def test_z_gives_the_direction_without_fold_changes(results, gene_sets):
    bare = results.assign(z=results["log2_fold_change"], log2_fold_change=np.nan)
    pd.testing.assert_frame_equal(
        over_representation(bare, gene_sets), over_representation(results, gene_sets)
    )


def test_a_few_chance_matches_are_not_a_result():
    table = pd.DataFrame({"gene": [*"AB", *map(str, range(8))], "significant": [True, False] * 5})
    table = table.assign(contrast="b vs a", cell_type="T", status="ok", z=1.0)
    with pytest.raises(ValueError, match="No gene set has min_size=5 tested genes"):
        over_representation(table, {"letters": list("ABCDEFGH")})

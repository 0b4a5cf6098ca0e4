import json
import re

import numpy as np
import pandas as pd
import pytest

import skde
from skde.report import figures, packing, page, write_report
from tests.studies import make_cells


def embedded(html):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', html, re.DOTALL)[1])


def column(table, name):
    packed = next(column for column in table["columns"] if column["name"] == name)
    return [packed["texts"][code] for code in packed["codes"]]


def render(tmp_path, *args, **options):
    write_report(args[0], tmp_path / "report.html", **options)
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def test_a_bare_table_gives_a_page_without_claims_about_its_method(tmp_path):
    table = skde.Limma().fit(make_cells(cell_types=("T",))).results_
    html = render(tmp_path, table)
    assert embedded(html)["genes"]["rows"] == (table["status"] == "ok").sum()
    assert 'id="methods"' not in html and "This table holds" not in html


def test_a_large_result_is_cut_fairly_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(packing, "GENE_ROWS", 2000)
    monkeypatch.setattr(figures, "MOST_COMPARISONS", 2)
    index = pd.MultiIndex.from_product(
        [[f"c{i} vs ctrl" for i in range(1000)], ["T"], [f"g{i}" for i in range(20)]],
        names=["contrast", "cell_type", "gene"],
    )
    z = np.random.default_rng(0).normal(size=len(index)) * np.repeat(np.arange(1, 1001), 20)
    table = pd.DataFrame({"z": z, "log2_fold_change": z, "pvalue": 0.5}, index).reset_index()
    html = render(tmp_path, table.assign(significant=z > 2000))
    genes = embedded(html)["genes"]
    assert len(set(column(genes, "contrast"))) == 1000
    assert column(genes, "significant").count("yes") == (z > 2000).sum()
    assert "the strongest 2,000 of 20,000 rows" in html
    assert "Of 1,000 comparisons, the 2 with the most calls" in html


def test_pictures_stop_at_the_size_limit(tmp_path, monkeypatch):
    de = skde.Limma().fit(make_cells())
    limit = len(render(tmp_path, de)) - 20_000
    monkeypatch.setattr(page, "MOST_BYTES", limit)
    html = render(tmp_path, de)
    assert len(html) < limit and "Of 2 comparisons, the 1 with" in html


def test_cells_without_samples_get_no_sample_qc(tmp_path):
    cells = make_cells(cell_types=("T",))
    del cells.obs["sample"]
    html = render(tmp_path, skde.TTest(unit="cell").fit(cells), data=cells)
    assert 'id="samples"' not in html and "Each cell was treated as an independent" in html


def test_sample_qc_counts_what_was_summed(tmp_path):
    cells = make_cells(cell_types=(7,))
    pipe = skde.Pipeline([skde.PseudoBulk(), skde.Limma()]).fit(cells)
    found = embedded(render(tmp_path, pipe, data=cells))
    totals = next(c for c in found["samples"]["columns"] if c["name"] == "total_counts")["values"]
    assert sum(totals) == cells.X.sum() and totals == sorted(totals)
    assert [c["values"] for c in found["replicates"]["columns"][1:]] == [[4], [4]]


def test_a_failure_leaves_the_earlier_page(tmp_path):
    (tmp_path / "report.html").write_text("earlier")
    with pytest.raises(ValueError, match="AnnData"):
        render(tmp_path, skde.Limma().fit(make_cells()), data=np.ones((3, 3)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]

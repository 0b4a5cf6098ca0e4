import json
from pathlib import Path

import numpy as np

import skde
from tests.studies import make_cells

RUN = "run cells.h5ad --out out --reference ctrl --method limma"


def test_run_prints_and_records_what_it_finds(skde_):
    cells = make_cells(cell_types=("B", "T", "NK"))
    few = (cells.obs["cell_type"] == "NK") & (cells.obs["condition"] == "stim")
    cells = cells[~few | (np.arange(cells.n_obs) % 5 == 0)].copy()
    cells.obs["chip"] = np.where(cells.obs["condition"] == "stim", "x", "y")
    cells.write_h5ad("cells.h5ad")
    output = skde_(RUN)
    for text in (output, Path("out/report.html").read_text(encoding="utf-8")):
        assert "chip" in text and "lines up with" in text
    record = json.loads(Path("out/run.json").read_text(encoding="utf-8"))["samples"]
    assert record["checks"] == skde.check_samples(cells).to_dict("records")
    assert record["composition"] == skde.Composition().fit(cells).results_.to_dict("records")
    assert [row["cell_type"] for row in record["variance"]] == ["B", "T"]


def test_a_question_that_cannot_be_answered_does_not_stop_the_run(skde_, cells):
    assert "Not done: Proportions need 2 or more cell types" in skde_(RUN)

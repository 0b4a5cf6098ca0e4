import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import skde
from skde import plotting
from tests.studies import make_cells


def axes():
    return Figure().subplots()


def test_composition_draws_every_share_and_stars_the_calls():
    cells = make_cells(cell_types=("B", "NK", "T"), n_cells=60, n_genes=12)
    few = (cells.obs["cell_type"] == "NK") & (cells.obs["condition"] == "stim")
    fitted = skde.Composition().fit(cells[~few | (np.arange(cells.n_obs) % 6 == 0)])
    ax = plotting.composition(fitted, ax=axes())
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [1 / 3] * 12)
    np.testing.assert_allclose(ax.lines[1].get_ydata(), [6 / 13, 1 / 13, 6 / 13] * 4)
    assert [text.xy[0] for text in ax.texts] == [1]


def test_findings_are_placed_by_kind_and_subject():
    table = pd.DataFrame({"kind": ["swap", "ambient"], "subject": ["s1", "HBB"]})
    ax = plotting.sample_findings(table, ax=axes())
    assert ax.lines[0].get_xydata().tolist() == [[1, 0], [4, 1]]
    assert plotting.sample_findings(table[:0], ax=axes()).get_title("left") == "Findings: 0"


def test_variance_bars_are_the_mean_shares():
    table = pd.DataFrame({"cell_type": "T", "gene": ["a", "b"], "sex": [0.5, 0]})
    ax = plotting.variance_shares(table.assign(residual=1 - table["sex"]), ax=axes())
    assert [(bar.get_x(), bar.get_width()) for bar in ax.patches] == [(0, 0.25), (0.25, 0.75)]

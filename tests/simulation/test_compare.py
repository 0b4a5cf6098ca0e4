import os
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_info

import skde
from skde import Limma, Pipeline, PseudoBulk, TTest
from skde.metrics import evaluate
from skde.parallel import n_threads
from skde.simulation import SCENARIOS, compare, make_cohort, make_network_study, summarize
from skde.simulation.harness.fingerprint import _library, fingerprint

small = partial(make_cohort, n_genes=150, n_cell_types=2, pseudobulk=True)
run = partial(compare, scenarios={"small": small}, repeats=3, per_repeat=True, n_jobs=1)


def timeless(table):
    return table.drop(columns=[name for name in table if name.startswith("seconds")])


def test_rows_are_what_fitting_by_hand_gives():
    methods = {"limma": Limma(), "t": Pipeline([PseudoBulk(), TTest(fdr_scope="study")])}
    rows = run(methods)
    assert rows[["method", "repeat"]].to_numpy().tolist() == [
        [m, i] for m in methods for i in range(3)
    ]
    assert not hasattr(methods["limma"], "results_")
    assert rows["seed"].nunique() == 3
    for _, row in rows.iterrows():
        study = small(random_state=row["seed"])
        scope = "study" if row["method"] == "t" else "cell_type"
        expected = evaluate(methods[row["method"]].fit(study.adata), study, fdr_scope=scope)
        assert row[expected.index].tolist() == pytest.approx(expected.tolist(), nan_ok=True)

    table = summarize(rows).set_index("method")
    tpr = rows["tpr"][:3].to_numpy()
    assert table.loc["limma", "tpr"] == pytest.approx(tpr.mean())
    assert table.loc["limma", "tpr_se"] == pytest.approx(tpr.std(ddof=1) / np.sqrt(3))
    pd.testing.assert_frame_equal(
        timeless(run(methods, per_repeat=False)), timeless(summarize(rows))
    )


def test_a_failure_is_recorded_and_the_run_goes_on(tmp_path):
    methods = {"bad": Limma(reference="nobody"), "good": Limma()}
    table = run(methods, per_repeat=False, cache=tmp_path)
    assert table[["repeats", "failed"]].to_numpy().tolist() == [[0, 3], [3, 0]]
    assert "nobody" in table["error"][0]
    assert table["error"][1] == ""
    assert table["tpr"].isna().tolist() == [True, False]
    assert len(list(tmp_path.rglob("*.json"))) == 3
    assert run(methods["bad"], per_repeat=False).columns.equals(table.columns)


def test_a_fixed_study_runs_once_and_unnamed_methods_get_names():
    table = compare([Limma(), Limma(alpha=0.2), TTest()], small(), n_jobs=1)
    assert table["method"].tolist() == ["Limma-1", "Limma-2", "TTest"]
    assert table["repeats"].eq(1).all()
    assert table["fdr_se"].isna().all()


def test_methods_get_the_studys_networks_and_design_unless_they_have_their_own():
    @dataclass(kw_only=True, repr=False, eq=False)
    class Networked(Limma):
        gene_network: Any = None
        cell_network: Any = "complete"

    def given(fitted, study):
        names = ("gene_network", "cell_network", "design")
        found = {name: (getattr(fitted, name, None), getattr(study, name)) for name in names}
        return {name: own is not None and own is offered for name, (own, offered) in found.items()}

    own = Networked(gene_network=[("a", "b")], cell_network=None, design="~ condition")
    scenarios = [make_network_study(n_genes=30, n_cell_types=2, n_subjects=2), small(paired=True)]
    rows = run([Networked(), own, TTest()], scenarios=scenarios, extra_metrics=given)
    assert rows[["gene_network", "cell_network", "design"]].to_numpy().tolist() == [
        *([1, 1, 0], [0, 0, 0], [0, 0, 0]),
        *([1, 0, 1], [0, 0, 0], [0, 0, 0]),
    ]


def test_workers_change_nothing_and_use_one_thread_each():
    class Watched(Limma):
        def _combine(self, blocks, genes):
            blas = [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]
            found = super()._combine(blocks, genes)
            return found._replace(attributes={"threads_": max([n_threads(), *blas])})

    def watch(fitted, study):
        return {"threads": fitted.threads_, "pid": os.getpid()}

    methods = [Watched(n_jobs=4), skde.RankCompV3(inference="published", random_state=None)]
    one, two = (run(methods[:1], n_jobs=n, extra_metrics=watch) for n in (1, 2))
    assert one["threads"].eq(1).all()
    assert two["threads"].eq(1).all()
    assert os.getpid() not in set(two["pid"])
    pd.testing.assert_frame_equal(*(timeless(run(methods, n_jobs=n)) for n in (1, 2)))


def test_an_interrupted_run_resumes(tmp_path, monkeypatch):
    fit, fits = Limma.fit, []

    def counted(self, X):
        fits.append(self.alpha)
        if len(fits) == 3:
            raise KeyboardInterrupt
        return fit(self, X)

    expected = run(Limma(), repeats=4)
    monkeypatch.setattr(Limma, "fit", counted)
    with pytest.raises(KeyboardInterrupt):
        run(Limma(), cache=tmp_path)
    pd.testing.assert_frame_equal(
        timeless(run(Limma(), repeats=4, cache=tmp_path)), timeless(expected)
    )
    assert len(fits) == 5
    next(tmp_path.rglob("*.json")).write_text("{")
    run([Limma(n_jobs=-1), Limma(alpha=0.1)], repeats=4, cache=tmp_path)
    assert sorted(fits[5:]) == [0.05, 0.1, 0.1, 0.1, 0.1]
    for change in (
        {"random_state": 1},
        {"direction": False},
        {"scenarios": partial(small, sharing=0)},
    ):
        fits.clear()
        run(Limma(), repeats=1, cache=tmp_path, **change)
        assert len(fits) == 1


def test_the_key_sees_deep_into_parameters_and_data():
    def mrf(gene="b", **evidence):
        edges = pd.DataFrame({"a": ["a"] * 500, "b": ["b"] * 250 + [gene] + ["b"] * 249})
        method = skde.MRFDifferentialExpression(gene_network=edges, evidence=Limma(**evidence))
        return Pipeline([PseudoBulk(), method])

    studies = [small() for _ in range(4)]
    studies[1].adata.X[3, 7] += 1
    studies[2].truth.loc[5, "changed"] = not studies[2].truth.loc[5, "changed"]
    obs = studies[3].adata.obs
    obs["condition"] = obs["condition"].cat.reorder_categories(["case", "ctrl"])
    things = [mrf(), mrf("c"), mrf(weights="trend"), *studies]
    assert len({fingerprint(thing) for thing in things}) == len(things)
    assert fingerprint(mrf(), small()) == fingerprint(things[0], studies[0])


USER_CODE = """
from dataclasses import dataclass
import numba
from skde import Limma
from skde.simulation.harness.fingerprint import fingerprint
SCALE, KINDS = 2, {"x", "y", "z"}
@numba.njit
def shrink(z):
    return z / SCALE + 0
@dataclass(kw_only=True, repr=False, eq=False)
class Mine(Limma):
    own: int = 1
    factor = 3
    def _test(self, data, design):
        return [shrink(s) for s in super()._test(data, design) if s in KINDS]
key = fingerprint(Mine())
"""


def test_the_key_covers_a_users_code_and_is_the_same_in_another_process():
    def key(source):
        scope = {"__name__": "__main__"}
        exec(compile(source, "<string>", "exec", dont_inherit=True), scope)
        return scope["key"]

    edits = [("= 2,", "= 3,"), ("+ 0", "+ 1"), ("factor = 3", "factor = 4"), (" in K", " not in K")]
    keys = {key(USER_CODE.replace(*edit)) for edit in [*edits, ("", "")]}
    assert len(keys) == 5
    _library.cache_clear()  # the checkout may have been edited since an earlier test read it
    command = [sys.executable, "-c", USER_CODE + "print(key)"]
    assert subprocess.check_output(command, text=True).strip() == key(USER_CODE)


def test_the_key_covers_modules_that_a_function_imports_as_it_runs(tmp_path, monkeypatch):
    def scenario():
        from my_scenarios import draw

        return draw()

    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_scenarios.py").write_text("from my_sizes import draw")
    keys = []
    for size in (1, 2, 1):
        (tmp_path / "my_sizes.py").write_text(f"def draw(): return {size}")
        keys.append(fingerprint(scenario))
    assert keys[0] == keys[2] != keys[1]


def test_the_key_takes_closures_cycles_and_locks():
    def scenario(size):
        settings = {"size": size, "lock": threading.Lock()}
        settings["self"] = settings
        return lambda: settings

    assert fingerprint(scenario(1)) == fingerprint(scenario(1)) != fingerprint(scenario(2))


@pytest.mark.parametrize("name", SCENARIOS)
def test_named_scenarios_can_be_tested(name):
    table = compare(Limma(), partial(SCENARIOS[name], n_genes=40), repeats=1)
    assert table["error"].tolist() == [""]


def test_progress_bar(capsys):
    run(Limma(), verbose=True)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("methods", "options", "message"),
    [
        ({}, {}, "methods is empty"),
        (Limma, {}, "must be an estimator"),
        (Limma(), {"scenarios": "cohrt"}, "Did you mean 'cohort'"),
        (Limma(), {"scenarios": lambda random_state: 1}, "must return a Study"),
        (Limma(), {"scenarios": np.ones((2, 2))}, "use audit"),
        (Limma(), {"repeats": 0}, "repeats must be"),
        (Limma(), {"repeats": 10**12}, "limit"),
    ],
)
def test_bad_arguments(methods, options, message):
    with pytest.raises(ValueError, match=message):
        run(methods, **options)

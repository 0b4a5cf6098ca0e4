"""Time whole fits with each hand-written primitive, and with its plain counterpart swapped in.

Times are CPU times on one thread, the best of three.
"""

# ruff: noqa: E402
import math
import os
import tempfile
import time
import warnings
from functools import partial

scratch = tempfile.TemporaryDirectory()
os.environ["NUMBA_CACHE_DIR"] = scratch.name  # swapped kernels must stay out of the real cache

import numpy as np
import pandas as pd
from harness import best_time, make_atlas
from headline_methods import network
from numba import NumbaWarning, njit
from scipy import stats
from shapes import bulk

import skde
from skde.matrix import columns
from skde.methods.deseq2 import outliers
from skde.methods.mrf import gibbs
from skde.methods.wilcoxon import rank_sums
from skde.stats import glm_kernels, normalization

PCG64 = np.random.PCG64(0)
next_double, STATE = PCG64.ctypes.next_double, PCG64.ctypes.state_address


@njit
def merge_sort(keys, labels, scratch):
    order = np.argsort(keys, kind="mergesort")
    keys[:], labels[:] = keys[order], labels[order]


def swap(module, **names):
    """Set globals of a module, compile its kernels again, and return what was replaced."""
    before = {name: getattr(module, name) for name in names}
    vars(module).update(names)
    stale = set(names)
    for name, value in vars(module).items():
        if hasattr(value, "recompile") and stale & set(value.py_func.__code__.co_names):
            value.recompile()
            stale.add(name)
    return before


def measure(module, plain, method, data):
    def seconds():
        return best_time(lambda: method.set_params(n_jobs=1).fit(data), clock=time.process_time)

    ours = seconds()
    before = swap(module, **plain)
    theirs = seconds()
    swap(module, **before)
    names = ", ".join(plain)
    print(f"{names}, {type(method).__name__}: {ours:.3g} s; plain {theirs:.3g} s", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", NumbaWarning)
    rng = np.random.default_rng(0)
    samples = bulk(n_donors=30)
    measure(glm_kernels, {"exp": math.exp}, skde.EdgeR(), samples)
    measure(glm_kernels, {"log": math.log, "log_gamma": math.lgamma}, skde.EdgeR(), samples)
    quantile = partial(np.quantile, q=0.75, axis=1)
    measure(normalization, {"_upper_quartiles": quantile}, skde.Limma(), samples)
    measure(outliers, {"trimmed_mean": partial(stats.trim_mean, axis=-1)}, skde.DESeq2(), samples)

    cells = make_atlas()
    wilcoxon = skde.Wilcoxon(unit="cell", cell_type_key=None, sample_key=None, filter_genes=False)
    measure(columns, {"prefetch": njit(lambda array, index: None)}, wilcoxon, cells)
    measure(rank_sums, {"_sort": merge_sort}, wilcoxon, cells)

    changed = (rng.random(2000) < 0.3) & (rng.random((18, 2000)) < 0.7)
    z = pd.DataFrame(rng.normal(3 * changed)).add_prefix("g")
    mrf = skde.MRFDifferentialExpression(
        inference="published", evidence="precomputed", gene_network=network(z.columns, 5400, rng)
    )
    mrf.set_params(n_sweeps=20_000)
    measure(gibbs, {"_draw": njit(lambda seed: (seed, next_double(STATE)))}, mrf, z)

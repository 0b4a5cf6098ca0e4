"""The MRFDifferentialExpression estimator."""

import warnings
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import clone

from skde.base import DifferentialExpression
from skde.data.contrasts import Coefficients
from skde.data.design import Design
from skde.data.labels import Labels, Skipped
from skde.data.network import match_network
from skde.data.profiles import Profiles
from skde.data.samples import Samples
from skde.data.support import Support
from skde.matrix.container import Matrix
from skde.methods.calibrated import Evidence, Pending, finish
from skde.methods.limma import Limma
from skde.methods.mrf.calibrated import N_DRAWS, fit_calibrated
from skde.methods.mrf.evidence import (
    evidence_grid,
    fit_replicates,
    sites_from_replicates,
    sites_from_scores,
)
from skde.methods.mrf.field import COUPLINGS, Field, FieldFit
from skde.methods.mrf.precomputed import read_evidence
from skde.methods.mrf.published import fit_published
from skde.methods.mrf.verdicts import set_q_values, write_verdicts
from skde.parallel import thread_map
from skde.results import Block, Statistics, contrast_table
from skde.stats.tails import p_from_z
from skde.validation.choices import listing, unknown
from skde.validation.parameters import Rule, check_parameters, whole

MIN_SITES = 100
MIN_GENES = 20  # fewer in a cell type cannot serve as each other's reference
_SHARED = {field.name: field.default for field in fields(DifferentialExpression)}


@dataclass(kw_only=True, repr=False, eq=False)
class MRFDifferentialExpression(DifferentialExpression):
    """Let each gene borrow evidence from its network and other cell types (Li et al. 2021).

    ``z`` follows the posterior, ``padj`` is the q-value, and ``pvalue`` is the evidence's. It adds
    the columns ``evidence_z``, ``lfdr`` (the chance of no change on that evidence alone),
    ``prior`` (the chance of a change on the neighbours' alone) and ``posterior``. For the
    parameters that every method takes, see :class:`~skde.DifferentialExpression`.

    Parameters
    ----------
    inference : {"calibrated", "published"}
        ``"calibrated"`` has a direction for each change, and discounts the noise that neighbours
        share. ``"published"`` is the paper's model, whose FDR does not hold on real donors.
    gene_network : DataFrame or networkx graph, optional
        An edge table (two columns, and weights in a third), or a labelled adjacency matrix.
        Names match without regard to case.
    cell_network : "complete", DataFrame, networkx graph or None
        The same for cell types. ``"complete"`` joins them all, and None joins none.
    evidence : method, "precomputed" or None
        The test that gives each site its z-score; by default a moderated t-test in the manner of
        limma. With ``"precomputed"``, ``fit`` takes a DataFrame of z-scores, cell types by genes,
        or a long table with ``cell_type``, ``gene``, ``pvalue`` and ``log2_fold_change``.
    max_iter : int
        The rounds of EM if published; the most steps of each likelihood search if calibrated.
    n_sweeps : int or "auto"
        Published mode: the length of each of two Gibbs chains. ``"auto"`` runs until they agree.
    burn_in : int, optional
        Published mode: the sweeps to discard; by default half of ``n_sweeps``, or 200.

    Attributes
    ----------
    gamma_, beta_gene_, beta_cell_ : float, or Series by contrast if there are several
        The log odds of a change without neighbours, and the couplings of the two networks. NaN
        if there was too little to fit, in which case the results are the evidence's own.
    trace_ : DataFrame
        Those three at each iteration.
    n_iter_ : int
        The most iterations of any contrast; 1 if only the evidence's own test ran.
    converged_ : bool
    gene_network_, cell_network_ : DataFrame
        The edges that matched the data.
    n_matched_genes_ : int
        The genes of the data that are in ``gene_network``.

    Examples
    --------
    >>> from skde import MRFDifferentialExpression
    >>> from skde.simulation import make_cohort
    >>> study = make_cohort()
    >>> de = MRFDifferentialExpression(gene_network=study.gene_network).fit(study.adata)
    >>> bool(de.beta_cell_ > 0 and de.results_["significant"].any())
    True
    """

    inference: str = "calibrated"
    gene_network: Any = None
    cell_network: Any = "complete"
    evidence: Any = None
    max_iter: int = 200
    n_sweeps: int | str = "auto"
    burn_in: int | None = None

    _rules: ClassVar[dict[str, Any]] = DifferentialExpression._rules | {
        "inference": ("calibrated", "published"),
        "evidence": Rule(
            "None, 'precomputed' or another method, such as skde.TTest()",
            lambda v: v is None or v == "precomputed" or isinstance(v, DifferentialExpression),
        ),
        "max_iter": whole(1),
        "n_sweeps": whole(2, "auto"),
        "burn_in": whole(0, None),
    }

    @property
    def _support(self) -> Support:
        return replace(self._method._support, joint_tests=False)

    def _title(self) -> str:
        return f"The MRF on {self._method._title()} evidence"

    def _formula(self, labels: Labels) -> str | None:
        return self._method._formula(labels)

    def _test_all(self, X: Any, y: Any, groups: Any) -> tuple[Matrix, list[Block], list[Skipped]]:
        if isinstance(self.n_sweeps, int) and (self.burn_in or 0) >= self.n_sweeps:
            raise ValueError(f"burn_in={self.burn_in} must be below n_sweeps={self.n_sweeps}.")
        if self.evidence == "precomputed":
            matrix, blocks = read_evidence(X)
            names = dict.fromkeys(block.contrast for block in blocks)
            self.contrasts_ = contrast_table([Coefficients(n, np.empty(0)) for n in names], None)
            return matrix, blocks, []
        self._method = self._evidence_method()
        return super()._test_all(X, y, groups)

    def _evidence_method(self) -> DifferentialExpression:
        method = Limma() if self.evidence is None else clone(self.evidence)
        if isinstance(method, MRFDifferentialExpression):
            raise ValueError("evidence must be a test, such as skde.Limma(), not another MRF.")
        if own := [name for name, default in _SHARED.items() if getattr(method, name) != default]:
            raise ValueError(
                f"The evidence only supplies the test. Set {listing(own)} on "
                f"MRFDifferentialExpression, not on {type(method).__name__}."
            )
        method.set_params(**{name: getattr(self, name) for name in _SHARED})
        check_parameters(method, method._rules)
        method._seed = self._seed
        return method

    def _test(self, data: Profiles, design: Design) -> list[Statistics]:
        # Another test's samples are fitted too, for their residuals; its cells are left sparse.
        wanted = self.evidence is None or (isinstance(data, Samples) and design.blocks is None)
        if self.inference == "published" or not wanted or len(data.genes) < MIN_GENES:
            return [replace(f, state=(f.state, None)) for f in self._method._test(data, design)]
        pending = fit_replicates(data, design)
        if self.evidence is None:
            found = [_effects(own, data.genes) for own in pending]
        else:
            found = self._method._test(data, design)
        return [replace(f, state=(f.state, p)) for f, p in zip(found, pending, strict=True)]

    def _combine(self, blocks: list[Block], genes: pd.Index) -> None:
        cell_types = pd.Index(list(dict.fromkeys(block.cell_type for block in blocks)))
        gene_network = match_network(self.gene_network, genes, "gene_network")
        cell_network = match_network(self._cell_network(cell_types), cell_types, "cell_network")
        self.gene_network_ = gene_network.edges(genes)
        self.cell_network_ = cell_network.edges(cell_types)
        self.n_matched_genes_ = gene_network.n_matched
        self._finish_evidence(blocks, genes)

        def fit(own: list[Block]) -> FieldFit | None:
            at = cell_types.get_indexer([block.cell_type for block in own])
            between_types = cell_network.adjacency.toarray()[np.ix_(at, at)]
            return self._fit_field(own, gene_network.adjacency, between_types)

        contrasts: dict[str, list[Block]] = {block.contrast: [] for block in blocks}
        rotated = any(block.state for block in blocks)
        for block in blocks:
            if len(block.genes) and (block.state or not rotated):
                contrasts[block.contrast].append(block)
        fits = dict(zip(contrasts, thread_map(fit, contrasts.values()), strict=True))
        thread_map(lambda family: set_q_values(family, self.alpha), self._families(blocks))
        self._record(fits)

    def _finish_evidence(self, blocks: list[Block], genes: pd.Index) -> None:
        """Complete the evidence's own result, and leave each block's ``Evidence`` as its state."""
        finished: list[Evidence | None] = [None] * len(blocks)
        if self.evidence == "precomputed":
            super()._combine(blocks, genes)
        else:
            at = [i for i, block in enumerate(blocks) if block.state[1]]
            tests = finish([blocks[i].state[1] for i in at], [blocks[i] for i in at]) if at else []
            for i, test in zip(at, tests, strict=True):
                finished[i] = test
                if self.evidence is None:
                    z = test.z_of(blocks[i])
                    blocks[i].columns |= {"z": z, "pvalue": p_from_z(z)}
            for block in blocks:
                block.state = block.state[0]
            self._method._combine(blocks, genes)
        for block, state in zip(blocks, finished, strict=True):
            unknown_yet = np.full(len(block.genes), np.nan)
            block.columns["evidence_z"], block.state = block.columns["z"], state
            block.columns |= dict.fromkeys(("lfdr", "prior", "posterior"), unknown_yet)

    def _fit_field(
        self, blocks: list[Block], genes: Any, cell_types: np.ndarray
    ) -> FieldFit | None:
        """Fit one contrast, and write the verdict into its blocks."""
        if sum(len(block.genes) for block in blocks) < MIN_SITES:
            return None
        n_genes = genes.shape[0]
        if self.inference == "published":
            z, tested = evidence_grid(blocks, n_genes)
            n_sweeps = None if self.n_sweeps == "auto" else int(self.n_sweeps)
            options = self.max_iter, n_sweeps, self.burn_in, self._seed
            fit = fit_published(Field(tested, genes, cell_types), z, *options)
        else:
            if blocks[0].state:
                evidence = [block.state for block in blocks]
                sites = sites_from_replicates(blocks, evidence, n_genes, N_DRAWS, self._seed)
            else:
                by_sample = self.evidence != "precomputed" and self.unit == "sample"
                sites = sites_from_scores(blocks, n_genes, self._seed, valid=by_sample)
            fit = fit_calibrated(Field(sites.present, genes, cell_types), sites, self.max_iter)
            z = sites.alone
        write_verdicts(blocks, fit, z)
        return fit

    def _cell_network(self, cell_types: pd.Index) -> Any:
        if not isinstance(self.cell_network, str):
            return self.cell_network
        if self.cell_network != "complete":
            raise unknown("cell_network", self.cell_network, ["complete", None, "a network"])
        return pd.DataFrame(1.0, cell_types, cell_types)

    def _record(self, fits: dict[str, FieldFit | None]) -> None:
        if unfitted := [name for name, fit in fits.items() if fit is None]:
            warnings.warn(
                f"The MRF needs {MIN_SITES} tested genes over all cell types. For "
                f"{listing(unfitted)} it has fewer, so those results are the evidence's own.",
                stacklevel=4,
            )
        nothing = np.full((1, len(COUPLINGS)), np.nan)
        couplings = [fit.couplings if fit else nothing[0] for fit in fits.values()]
        table = pd.DataFrame(couplings, list(fits), COUPLINGS)
        self.gamma_, self.beta_gene_, self.beta_cell_ = (table[name].squeeze() for name in table)
        traces = [
            pd.DataFrame(f.trace if f else nothing[:0], columns=COUPLINGS) for f in fits.values()
        ]
        self.trace_ = pd.concat(
            traces, keys=list(fits), names=["contrast", "iteration"]
        ).reset_index()
        self.trace_["iteration"] += 1
        self.n_iter_ = max(len(fit.trace) if fit else 1 for fit in fits.values())
        self.converged_ = all(fit and fit.converged for fit in fits.values())


def _effects(pending: Pending, genes: np.ndarray) -> Statistics:
    """Return the fold changes; z has to wait for the other cell types."""
    effects = pending.fit.effects[pending.contrast, pending.genes.searchsorted(genes)]
    return Statistics(effects, np.zeros(len(genes)))

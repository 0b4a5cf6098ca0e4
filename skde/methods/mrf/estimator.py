"""The MRFDifferentialExpression estimator."""

import warnings
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone

from skde.base import DifferentialExpression
from skde.cell_types import Stages
from skde.data.contrasts import Coefficients
from skde.data.design import Design
from skde.data.labels import skipped_table
from skde.data.network import check_cell_network, match_network
from skde.data.profiles import Profiles
from skde.data.samples import Samples
from skde.matrix.container import Matrix
from skde.methods.calibrated.estimator import MIN_GENES, CalibratedTest, fit_replicates
from skde.methods.calibrated.pooling import CalibratedStatistics, UnmoderatedFit, pool_fits
from skde.methods.limma import Limma
from skde.methods.mrf.calibrated import N_DRAWS, fit_calibrated
from skde.methods.mrf.evidence import evidence_grid, sites_from_replicates, sites_from_scores
from skde.methods.mrf.field import COUPLINGS, Field, FieldFit
from skde.methods.mrf.posterior import PosteriorSummary, summarise, with_q_values
from skde.methods.mrf.precomputed import read_evidence
from skde.methods.mrf.published import fit_published
from skde.parallel import thread_map
from skde.results import Adjusted, Block, Pooled, Statistics, contrast_table
from skde.validation.choices import listing, unknown
from skde.validation.parameters import Rule, whole

MIN_SITES = 100
_SHARED = {field.name: field.default for field in fields(DifferentialExpression)}


class _Fits(NamedTuple):
    """The evidence's fit of one cell type and, for its residuals, the calibrated test's."""

    evidence: Any
    calibrated: UnmoderatedFit | None


@dataclass(kw_only=True, repr=False, eq=False)
class MRFDifferentialExpression(DifferentialExpression[_Fits]):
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
        The test that gives each site its z-score; by default :class:`~skde.CalibratedTest`, or
        :class:`~skde.Limma` in the published mode. With ``"precomputed"``, ``fit`` takes a
        DataFrame of z-scores, cell types by genes, or a long table with ``cell_type``, ``gene``,
        ``pvalue`` and ``log2_fold_change``.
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

    References
    ----------
    Li et al. (2021). A Markov random field model for network-based differential expression
    analysis of single-cell RNA-seq data. BMC Bioinformatics 22:524. In the published mode,
    ``lfdr`` comes from the mixture of its equation 1, and ``prior`` from its equation 2, whose
    parameters are ``gamma_``, ``beta_gene_`` and ``beta_cell_``.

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

    def evidence_method(self) -> DifferentialExpression:
        """Return the test that gives the evidence, unfitted, with the MRF's shared parameters."""
        if isinstance(self.evidence, DifferentialExpression):
            method = clone(self.evidence)
        else:
            method = CalibratedTest() if self.inference == "calibrated" else Limma()
        if isinstance(method, MRFDifferentialExpression):
            raise ValueError("evidence must be a test, such as skde.Limma(), not another MRF.")
        if own := [name for name, default in _SHARED.items() if getattr(method, name) != default]:
            raise ValueError(
                f"The evidence only supplies the test. Set {listing(own)} on "
                f"MRFDifferentialExpression, not on {type(method).__name__}."
            )
        return method.set_params(**{name: getattr(self, name) for name in _SHARED})

    @cached_property
    def _evidence(self) -> Stages:
        return self.evidence_method().stages(self._seed)

    def _stages(self) -> Stages[_Fits]:
        """Follow the evidence in its design, replicates and gene filter."""
        if isinstance(self.n_sweeps, int) and (self.burn_in or 0) >= self.n_sweeps:
            raise ValueError(f"burn_in={self.burn_in} must be below n_sweeps={self.n_sweeps}.")
        return replace(
            self._evidence,
            title=f"The MRF on {self._evidence.title} evidence",
            support=replace(self._evidence.support, joint_tests=False),
            test=self._test,
            pool=self._pool,
            combine=self._combine,
        )

    def _test_all(
        self, stages: Stages, X: Any, y: Any, groups: Any
    ) -> tuple[Matrix, list[Block], dict[str, Any]]:
        if self.evidence != "precomputed":
            matrix, blocks, attributes = super()._test_all(stages, X, y, groups)
            skipped = filter(None, attributes["skipped_"]["cell_type"])
            check_cell_network(self.cell_network, [b.cell_type for b in blocks], skipped)
            return matrix, blocks, attributes
        matrix, blocks = read_evidence(X)
        check_cell_network(self.cell_network, [block.cell_type for block in blocks])
        names = dict.fromkeys(block.contrast for block in blocks)
        contrasts = contrast_table([Coefficients(name, np.empty(0)) for name in names], None)
        return matrix, blocks, {"contrasts_": contrasts, "skipped_": skipped_table([])}

    def _test(self, data: Profiles, design: Design) -> _Fits:
        fit = self._evidence.test(data, design)
        # Another test's samples are fitted too, for their residuals; its cells are left sparse.
        wanted = self.inference == "calibrated" and not isinstance(fit, UnmoderatedFit)
        possible = (
            isinstance(data, Samples) and design.blocks is None and len(data.genes) >= MIN_GENES
        )
        return _Fits(fit, fit_replicates(data, design) if wanted and possible else None)

    def _pool(self, fits: dict[Any, _Fits]) -> Pooled:
        found = dict(self._evidence.pool({name: f.evidence for name, f in fits.items()}).statistics)
        beside = {name: fit.calibrated for name, fit in fits.items() if fit.calibrated}
        n_tests = {name: [_n_tested(own) for own in found[name]] for name in beside}
        for name, calibrated in pool_fits(beside, n_tests).items():
            found[name] = [
                CalibratedStatistics(**vars(own), evidence=other.evidence)
                for own, other in zip(found[name], calibrated, strict=True)
            ]
        return Pooled(found)

    def _combine(self, blocks: list[Block], genes: pd.Index) -> Adjusted:
        cell_types = pd.Index(list(dict.fromkeys(block.cell_type for block in blocks)))
        gene_network = match_network(self.gene_network, genes, "gene_network")
        cell_network = match_network(self._cell_network(cell_types), cell_types, "cell_network")
        blocks = [_as_evidence(block) for block in self._evidence.combine(blocks, genes).blocks]

        def fit(own: list[Block]) -> tuple[FieldFit | None, list[PosteriorSummary]]:
            if sum(len(block.genes) for block in own) < MIN_SITES:
                return None, []
            at = cell_types.get_indexer([block.cell_type for block in own])
            between_types = cell_network.adjacency.toarray()[np.ix_(at, at)]
            return self._fit_field(own, gene_network.adjacency, between_types)

        # Null draws need the calibrated test in every cell type, so those without it stay out.
        calibrated = [b for b in blocks if isinstance(b.statistics, CalibratedStatistics)]
        contrasts: dict[str, list[Block]] = {block.contrast: [] for block in blocks}
        for block in calibrated if calibrated and self.inference == "calibrated" else blocks:
            if len(block.genes):
                contrasts[block.contrast].append(block)
        fits, summaries = zip(*thread_map(fit, contrasts.values()), strict=True)
        families = self._families([summary for own in summaries for summary in own])
        adjusted = thread_map(lambda family: with_q_values(family, self.alpha), families)
        fitted = {(b.contrast, b.cell_type): b for family in adjusted for b in family}
        attributes = _field_attributes(dict(zip(contrasts, fits, strict=True))) | {
            "gene_network_": gene_network.edges(genes),
            "cell_network_": cell_network.edges(cell_types),
            "n_matched_genes_": gene_network.n_matched,
        }
        return Adjusted([fitted.get((b.contrast, b.cell_type), b) for b in blocks], attributes)

    def _fit_field(
        self, blocks: list[Block], genes: Any, cell_types: np.ndarray
    ) -> tuple[FieldFit, list[PosteriorSummary]]:
        """Fit one contrast, given the two networks' adjacency matrices."""
        n_genes = genes.shape[0]
        if self.inference == "published":
            z, tested = evidence_grid(blocks, n_genes)
            n_sweeps = None if self.n_sweeps == "auto" else int(self.n_sweeps)
            options = self.max_iter, n_sweeps, self.burn_in, self._seed
            fit = fit_published(Field(tested, genes, cell_types), z, *options)
        else:
            found = (block.statistics for block in blocks)
            if evidence := [own.evidence for own in found if isinstance(own, CalibratedStatistics)]:
                sites = sites_from_replicates(blocks, evidence, n_genes, N_DRAWS, self._seed)
            else:
                by_sample = self.evidence != "precomputed" and self.unit == "sample"
                sites = sites_from_scores(blocks, n_genes, self._seed, valid=by_sample)
            fit = fit_calibrated(Field(sites.present, genes, cell_types), sites, self.max_iter)
            z = sites.alone
        return fit, summarise(blocks, fit, z)

    def _cell_network(self, cell_types: pd.Index) -> Any:
        if not isinstance(self.cell_network, str):
            return self.cell_network
        if self.cell_network != "complete":
            raise unknown("cell_network", self.cell_network, ["complete", None, "a network"])
        return pd.DataFrame(1.0, cell_types, cell_types)


def _n_tested(found: Statistics) -> int:
    return int((~np.any(list(found.exclusions().values()), axis=0)).sum())


def _as_evidence(block: Block) -> Block:
    """Add the MRF's columns, as they stay if no field is fitted."""
    missing = dict.fromkeys(("lfdr", "prior", "posterior"), np.full(len(block.genes), np.nan))
    return block.with_columns(evidence_z=block.columns["z"], **missing)


def _field_attributes(fits: dict[str, FieldFit | None]) -> dict[str, Any]:
    if unfitted := [name for name, fit in fits.items() if fit is None]:
        warnings.warn(
            f"The MRF needs {MIN_SITES} tested genes over all cell types. For "
            f"{listing(unfitted)} it has fewer, so those results are the evidence's own.",
            stacklevel=4,
        )
    nothing = np.full((1, len(COUPLINGS)), np.nan)
    couplings = [fit.couplings if fit else nothing[0] for fit in fits.values()]
    table = pd.DataFrame(couplings, list(fits), COUPLINGS)
    traces = [pd.DataFrame(f.trace if f else nothing[:0], columns=COUPLINGS) for f in fits.values()]
    trace = pd.concat(traces, keys=list(fits), names=["contrast", "iteration"]).reset_index()
    return {f"{name}_": table[name].squeeze() for name in table} | {
        "trace_": trace.assign(iteration=trace["iteration"] + 1),
        "n_iter_": max(len(fit.trace) if fit else 1 for fit in fits.values()),
        "converged_": all(fit and fit.converged for fit in fits.values()),
    }

"""The RankCompV3 estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from skde.base import DifferentialExpression
from skde.data.design import Contrast, Design
from skde.data.genes import match_names
from skde.data.profiles import Profiles
from skde.data.sides import compares_levels
from skde.data.support import Support
from skde.methods.calibrated.pooling import (
    UnmoderatedFit,
    log_expression,
    pool_fits,
    replicate_model,
    with_rare_genes,
)
from skde.methods.calibrated.replicates import ReplicateFit
from skde.methods.rankcomp.mccullagh import mccullagh_deltas
from skde.methods.rankcomp.ranks import ordering_scores, rank_profiles, score_steps, tied_pairs
from skde.methods.rankcomp.tables import OrderingTables
from skde.parallel import thread_map
from skde.results import Pooled, Statistics
from skde.stats.reference import settle_reference
from skde.stats.tails import p_from_z
from skde.validation.choices import listing
from skde.validation.limits import GENE_PAIR_COMPARISONS, refuse_above
from skde.validation.parameters import PROBABILITY, Rule, whole


class _PublishedFit(NamedTuple):
    rounds: int
    statistics: list[Statistics]


class _ScoreFit(NamedTuple):
    """The fit of one cell type's ordering scores, and each contrast's fold changes and tables."""

    rounds: int
    scores: UnmoderatedFit
    changes: np.ndarray
    columns: list[dict[str, np.ndarray]]

    def with_tests(self, tests: Sequence[Statistics]) -> list[Statistics]:
        """The scores' standard errors are not those of the fold changes, and are left out."""
        parts = zip(self.changes, tests, self.columns, strict=True)
        return [Statistics(change, t.z, columns=own, df=t.df) for change, t, own in parts]


@dataclass(kw_only=True, repr=False, eq=False)
class RankCompV3(DifferentialExpression[_PublishedFit | _ScoreFit]):
    """Find the genes whose ordering against the other genes changes (Yan et al. 2024).

    The test sees only the order of genes within each profile, so it needs no normalisation. It
    adds the columns ``n11`` to ``n33``, each gene's table of stable orderings against the final
    reference genes, and McCullagh's ``delta1`` and ``delta2`` of that table. For the parameters
    that every method takes, see :class:`~skde.DifferentialExpression`.

    Parameters
    ----------
    inference : {"calibrated", "published"}
        ``"calibrated"`` applies :class:`~skde.CalibratedTest` to each replicate's orderings, and
        takes covariates. ``"published"`` is the paper's test, whose FDR does not hold on donors.
    reference_genes : list of str, optional
        The first reference, such as housekeeping genes; by default all genes.
    reo_alpha : float
        The level of the binomial test by which an ordering is stable within a group.
    max_iter : int
        The most rounds of replacing the reference by the genes not called.
    tol : int
        The rounds stop when the size of the reference changes by less than this.

    Attributes
    ----------
    n_iter_ : int
        The most rounds that any cell type and contrast took.

    References
    ----------
    Yan et al. (2024). RankCompV3: a differential expression analysis algorithm based on relative
    expression orderings and applications in single-cell RNA transcriptomics. BMC Bioinformatics
    25:259. In "The RankCompV3 algorithm", ``reo_alpha`` is the threshold of step 1, ``n11`` to
    ``n33`` are Table 1 (step 2), and ``reference_genes`` starts the iteration of step 4.

    McCullagh (1977). A logistic model for paired comparisons with ordered categorical data.
    Biometrika 64:449-453. It gives the statistic of step 3.

    Examples
    --------
    >>> import numpy as np
    >>> from skde import RankCompV3
    >>> rng = np.random.default_rng(0)
    >>> means = np.tile(np.geomspace(100, 10_000, 300), (10, 1))
    >>> means[5:, 7] *= 8
    >>> de = RankCompV3().fit(rng.poisson(means), ["ctrl"] * 5 + ["stim"] * 5)
    >>> de.results_.query("significant")["gene"].tolist()
    ['x7']
    """

    inference: str = "calibrated"
    reference_genes: Any = None
    reo_alpha: float = 0.01
    max_iter: int = 128
    tol: int = 5

    _rules: ClassVar[dict[str, Any]] = DifferentialExpression._rules | {
        "inference": ("calibrated", "published"),
        "reference_genes": Rule(
            "a list of gene names or None", lambda v: v is None or pd.api.types.is_list_like(v)
        ),
        "reo_alpha": PROBABILITY,
        "max_iter": whole(1),
        "tol": whole(0),
    }

    @property
    def _support(self) -> Support:
        calibrated = self.inference == "calibrated"
        return Support(covariates=calibrated, joint_tests=False, constant_genes=not calibrated)

    def _title(self) -> str:
        return f"RankCompV3(inference={self.inference!r})"

    def _test(self, data: Profiles, design: Design) -> _PublishedFit | _ScoreFit:
        sides = (side for c in design.contrasts for side in (c.reference, c.test))
        work = float(sum(design.group_sizes[side].sum() for side in sides)) * len(data.genes) ** 2
        fix = "Aggregate the cells into samples, or filter the genes."
        refuse_above(GENE_PAIR_COMPARISONS, work, "gene-pair comparisons", fix)
        if self.inference == "calibrated":
            return self._calibrated(data, design)
        ranks, first = rank_profiles(data, data.genes), self._first_reference(data, data.genes)
        fits = [self._published(data, contrast, ranks, first) for contrast in design.contrasts]
        return _PublishedFit(max(rounds for _, rounds in fits), [found for found, _ in fits])

    def _pool(self, fits: dict[Any, _PublishedFit | _ScoreFit]) -> Pooled:
        tests = pool_fits({n: fit.scores for n, fit in fits.items() if isinstance(fit, _ScoreFit)})
        statistics = {
            name: fit.with_tests(tests[name]) if isinstance(fit, _ScoreFit) else fit.statistics
            for name, fit in fits.items()
        }
        return Pooled(statistics, {"n_iter_": max(fit.rounds for fit in fits.values())})

    def _published(
        self, data: Profiles, contrast: Contrast, ranks: np.ndarray, first: np.ndarray
    ) -> tuple[Statistics, int]:
        """Run steps 1 to 4 of Yan et al. (2024), and count the rounds.

        Step 3 compares each gene's delta1 with the spread of all genes'.
        """
        tables = self._tables(ranks, data.design, contrast)

        def test(reference: np.ndarray) -> tuple[Statistics, np.ndarray]:
            columns = _table_columns(tables.against(reference))
            z = columns["delta1"] / _trimmed_sd(columns["delta1"])
            return Statistics(data.log_fold_change(contrast), z, columns=columns), p_from_z(z)

        found, _, rounds = settle_reference(test, first, self.alpha, self.max_iter, self.tol)
        return found, rounds

    def _calibrated(self, data: Profiles, design: Design) -> _ScoreFit:
        """Sum the same comparisons per profile, so that replicates give the standard error."""
        # Genes just short of the filter leave the rarest tested ones something to fall below.
        genes, values = with_rare_genes(data, mean_count=5)
        ranks, first = rank_profiles(data, genes), self._first_reference(data, genes)
        tested = genes.searchsorted(data.genes)
        own_ranks = ranks.take(tested, axis=1)
        model = replicate_model(design, ordering_scores(ranks, first), tied_pairs(own_ranks))

        def test(reference: np.ndarray) -> tuple[ReplicateFit, np.ndarray]:
            fit = model.fit(ordering_scores(ranks, reference), reference)
            return fit, fit.screen()

        fit, reference, rounds = settle_reference(test, first, self.alpha, self.max_iter, self.tol)
        fit = replace(fit, residuals=[])
        changes = model.fit(log_expression(data, values), reference).effects[:, tested]

        def columns(contrast: Contrast) -> dict[str, np.ndarray]:
            if not compares_levels(contrast):  # a slope has no two groups
                return {}
            tables = self._tables(own_ranks, design, contrast)
            return _table_columns(tables.against(reference[tested]))

        steps = score_steps(fit.strata.level, int(reference.sum()))
        rounding = [steps if compares_levels(contrast) else 0.0 for contrast in design.contrasts]
        scores = UnmoderatedFit(fit, genes, tested, design.replicates, rounding)
        return _ScoreFit(rounds, scores, changes, thread_map(columns, design.contrasts))

    def _first_reference(self, data: Profiles, genes: np.ndarray) -> np.ndarray:
        everything = np.ones(len(genes), bool)
        if self.reference_genes is None:
            return everything
        positions = match_names(self.reference_genes, data.matrix.genes)
        named = np.isin(np.arange(len(data.matrix.genes)), positions)
        if not named.any():
            raise ValueError(
                f"None of reference_genes ({listing(self.reference_genes, 4)}) is in the data, "
                f"whose genes are {listing(data.matrix.genes, 4)}."
            )
        return named[genes] if named[genes].sum() > 1 else everything

    def _tables(self, ranks: np.ndarray, design: Design, contrast: Contrast) -> OrderingTables:
        sides = design.rows(contrast.reference), design.rows(contrast.test)
        return OrderingTables(ranks, sides, self.reo_alpha, self._seed)


def _trimmed_sd(values: np.ndarray) -> float:
    """Return the standard deviation of the middle nine tenths, or NaN if they do not vary."""
    n = len(values)
    middle = np.sort(values)[max(round(0.05 * n), 1) - 1 : round(0.95 * n)]
    return middle.std(ddof=1) if np.ptp(middle) > 0 else np.nan


def _table_columns(tables: np.ndarray) -> dict[str, np.ndarray]:
    columns = {f"n{i + 1}{j + 1}": tables[:, i, j] for i in range(3) for j in range(3)}
    return columns | dict(zip(("delta1", "delta2"), mccullagh_deltas(tables), strict=True))

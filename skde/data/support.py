"""What a method can handle, and the error that names another method when it cannot."""

from dataclasses import dataclass

from skde.data.design import StudyDesign
from skde.data.formula import Formula
from skde.data.labels import Labels
from skde.data.replication import has_several_rows_per_sample
from skde.matrix.values import SCALES
from skde.validation.limits import MIXED_MODEL_COLUMNS, refuse_above

MILD_DEPTH_RATIO = 1.25  # for tests in which a zero stays a zero, and is not modelled apart


@dataclass(frozen=True)
class Support:
    """A method's reach.

    Attributes
    ----------
    scales : tuple of str
        The values of ``input_scale`` that it takes.
    covariates : bool
        It fits a design matrix. If not, it compares two sets of rows.
    joint_tests : bool
        With ``covariates``: it tests several coefficients at once.
    interactions : bool
        With ``covariates``: effects add on its scale, so it can test whether they do.
    random_intercept : bool
        It takes a ``(1|column)`` term.
    cells_only : bool
        It models single cells, so its rows are never summed.
    constant_genes : bool
        With the filter off, it tests genes whose value never varies, as their rank still may.
    depth_tolerance : float
        On cells: the ratio of two groups' depths beyond which the deeper is thinned.
    own_factors : bool
        It adjusts for ``n_factors`` itself, so they are not added to its design.
    """

    scales: tuple[str, ...] = SCALES
    covariates: bool = False
    joint_tests: bool = True
    interactions: bool = True
    random_intercept: bool = False
    cells_only: bool = False
    constant_genes: bool = False
    depth_tolerance: float = 1.0
    own_factors: bool = False

    def check_input(
        self, method: str, scale: str, unit: str, formula: Formula | None, labels: Labels
    ) -> None:
        if scale not in self.scales:
            raise ValueError(
                f"{method} does not take input_scale={scale!r}. Pass raw counts, or use Limma, "
                "RankCompV3 or Wilcoxon. For fractional counts, as from salmon or RSEM, set "
                "input_scale='estimated_counts'."
            )
        if formula and formula.block and not self.random_intercept:
            raise ValueError(f"{method} cannot fit the random term in {formula.text!r}. Use Dream.")
        if self.cells_only and unit == "sample" and has_several_rows_per_sample(labels):
            raise ValueError(
                f"{method} tests cells, and cells of one sample are not independent: differences "
                "between samples would be called as effects. Use a sample-level method such as "
                "MRFDifferentialExpression or Limma, or set unit='cell' to accept that."
            )

    def check_design(self, method: str, design: StudyDesign) -> None:
        if not (self.covariates or design.is_plain):
            raise ValueError(
                f"{method} compares two groups: it takes no covariates, pairing, slopes or joint "
                "tests. Use Limma, or the default modes of MRFDifferentialExpression or RankCompV3."
            )
        if not self.interactions and design.interactions:
            raise ValueError(
                f"{method} cannot test the interaction {next(iter(design.interactions))!r}: "
                "effects that add in expression do not add in orderings. Use CalibratedTest."
            )
        if not self.joint_tests and design.has_joint_tests:
            raise ValueError(f"{method} tests one effect at a time. For a joint test, use Limma.")
        if design.blocks is not None and design.model is not None:
            fix = "Fit some of the levels at a time, or use Limma with the donor as a fixed term."
            refuse_above(MIXED_MODEL_COLUMNS, len(design.model.names), "fixed coefficients", fix)

"""The small-sample test of Kenward and Roger (1997), for one random intercept and few rows.

It widens the coefficients' covariance for the error in the two variances (their section 2), and
matches the test's moments to an F distribution (section 3). As in R's pbkrtest, the precision
weights enter the covariance that is widened, but not the correction.
"""

import numpy as np

from skde.stats.linear import summarise_contrast


class KenwardRoger:
    """The correction for some genes, in units of the residual variance.

    ``ratio`` is the blocks' variance, and ``plain`` the coefficients' covariance.
    """

    def __init__(
        self, design: np.ndarray, blocks: np.ndarray, ratio: np.ndarray, plain: np.ndarray
    ) -> None:
        parts = np.array([blocks == blocks[:, None], np.eye(len(blocks))], float)
        shrinkage = ratio[:, None] / (1 + ratio[:, None] * parts[0].sum(axis=0))
        precision = parts[1] - shrinkage[:, None] * parts[0]
        # Axes: gene, then one or two of the variance components, then a matrix.
        solved = (precision @ design)[:, None]
        moved, spread = parts @ solved, parts @ precision[:, None]
        p = moved.mT @ solved
        q = (moved.mT @ precision[:, None])[:, :, None] @ moved[:, None]
        self.plain, self.p_phi = plain, p @ plain[:, None]
        p_phi_p = self.p_phi[:, :, None] @ p[:, None]
        information = np.einsum("giab,gjba->gij", spread, spread)
        information += np.einsum("gab,gijab->gij", plain, p_phi_p - 2 * q)
        self.doubt = 2 * np.linalg.pinv(information, hermitian=True)
        widened = plain + 2 * plain @ np.einsum("gij,gijab->gab", self.doubt, q - p_phi_p) @ plain
        self.valid = np.linalg.eigvalsh(widened)[:, 0] > 0
        self.widened = np.where(self.valid[:, None, None], widened, plain)

    def test(self, coefficients: np.ndarray, contrast: np.ndarray) -> np.ndarray:
        """Return ``Estimate``'s three arrays and the df, which is NaN where this fails."""
        theta = contrast.T @ np.linalg.inv(contrast @ self.plain @ contrast.T) @ contrast
        slopes = (theta @ self.plain)[:, None] @ self.p_phi
        a1 = np.einsum("gij,giaa,gjbb->g", self.doubt, slopes, slopes)
        a2 = np.einsum("gij,giab,gjba->g", self.doubt, slopes, slopes)
        df, scale = _matched_f(a1, a2, len(contrast))
        covariance = contrast @ self.widened @ contrast.T
        effect, error, square = summarise_contrast(coefficients @ contrast.T, covariance)
        df = np.where(self.valid & (df > 0) & (scale > 0), df, np.nan)
        return np.array([effect, error, square * scale, df])


def _matched_f(a1: np.ndarray, a2: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the denominator df, and the factor on F, that match its mean and variance."""
    with np.errstate(divide="ignore", invalid="ignore"):
        if rank == 1:
            return 2 / a2, np.ones(len(a2))
        b = (a1 + 6 * a2) / (2 * rank)
        g = ((rank + 1) * a1 - (rank + 4) * a2) / ((rank + 2) * a2)
        c1, c2, c3 = np.array([g, rank - g, rank + 2 - g]) * b / (3 * rank + 2 * (1 - g))
        rho = ((1 - a2 / rank) / (1 - c2)) ** 2 * (1 + c1) / (1 - c3)
        df = 4 + (rank + 2) / (rho - 1)
        return df, np.where(abs(df - 2) < 0.01, 1, df * (1 - a2 / rank) / (df - 2))

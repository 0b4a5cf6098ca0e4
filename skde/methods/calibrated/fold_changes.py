"""Give the test's effects the size that a plain model of the values gives them.

The working response understates large changes, and ordering scores are not expression at all.
"""

from functools import cached_property

import numpy as np

from skde.data.design import Contrast, Design
from skde.data.profiles import Profiles
from skde.data.sides import compares_levels
from skde.methods.calibrated import constants
from skde.methods.calibrated.regression import Effects
from skde.stats.glm import GLMFit, NegativeBinomialModel
from skde.stats.linear import LinearModel
from skde.stats.normalization import add_prior_count, common_shift

FoldChanges = tuple[np.ndarray | float, dict[str, np.ndarray]]


class PlainModel:
    """A negative binomial regression of counts, or least squares on the logs of other scales."""

    def __init__(
        self, data: Profiles, rows: np.ndarray, tested: np.ndarray, design: Design
    ) -> None:
        self._data, self._rows, self._design = data, rows, design
        self._part = np.ix_(rows, tested) if len(rows) < len(data.rows) else ...

    def fold_changes(self, contrast: Contrast, effects: Effects) -> FoldChanges:
        """Return what turns effects into log2 fold changes, and the means that go with them.

        It is positive, so a fold change has the sign of its test, and is adjusted as that is.
        """
        data, error = self._data, np.sqrt(effects.expected)
        if data.scale == "counts":
            plain, unit = self._counts[0].effects(self._counts[1], contrast.weights), 1.0
        else:
            model = LinearModel(self._design.matrix, [contrast.weights])
            fit = model.fit(data.log_values()[self._part])
            plain = fit.estimates[0].effect
            # What a unit of the test's scale is in these logs, whose base may be any.
            unit = np.sqrt(fit.variance.mean() * effects.unit_variance / effects.variance.mean())
            plain = plain / (unit or 1)
        shift = 0.0 if data.depth_is_known else common_shift(plain - effects.unadjusted, error)
        stretch = np.hypot(plain - shift, error / 2) / np.hypot(effects.unadjusted, error / 2)
        if data.scale != "counts":
            return stretch * unit, {}
        return stretch / np.log(2), self._means(contrast, shift) if compares_levels(
            contrast
        ) else {}

    @cached_property
    def _counts(self) -> tuple[NegativeBinomialModel, GLMFit]:
        model = NegativeBinomialModel(self._design.matrix)
        padded = add_prior_count(
            self._data.values[self._part], self._data.depths[self._rows], 0.125
        )
        return model, model.fit(*padded, constants.DISPERSION)

    def _means(self, contrast: Contrast, shift: float) -> dict[str, np.ndarray]:
        """Return the sides' normalised means, weighted and centred as the fold change is."""
        counts, scaling = self._data.values[self._part], self._data.scaling[self._rows]
        sides = np.array(
            [np.isin(self._design.groups, s) for s in (contrast.reference, contrast.test)]
        )
        weights = 1 / (
            scaling[:, None] + constants.DISPERSION * counts.sum(0) / (1 / scaling).sum()
        )
        low, high = sides * scaling @ (counts * weights) / (sides @ weights)
        return {"mean_reference": low * np.exp(shift / 2), "mean_test": high * np.exp(-shift / 2)}

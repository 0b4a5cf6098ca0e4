"""Assign whole donors at random to mock conditions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from skde.data.design import MIN_REPLICATES
from skde.data.labels import Labels, combine_codes, is_nested
from skde.data.replication import donor_codes

MOCK = "mock"
_DRAWS = 200
_MOST_DRAWN = 2_000_000
_FEW_UNITS = 12


class RestrictedPermutation:
    """Permutes the levels of ``factor`` among donors, so that they no longer follow the real ones.

    A unit is one donor at one level. Units trade levels only within their block: the donor in a
    paired study, else the finest of ``block_keys``. Of many such permutations, the one that
    spreads the real levels most evenly is kept, so that a real effect cancels.
    """

    def __init__(self, labels: Labels, factor: str, block_keys: Sequence[str] = ()) -> None:
        table = labels.table
        self.real = table[factor].astype("category").cat.remove_unused_categories().array
        donors = donor_codes(labels)
        self.units, first = combine_codes(pd.DataFrame({"a": donors, "b": self.real.codes}))
        self._real = self._mock = self.real.codes[first].astype(np.int64)
        self.levels = self.real.categories
        if len(self.levels) == 1:
            self.levels = pd.Index([str(self.levels[0]), MOCK + "2" * (self.levels[0] == MOCK)])
            self._mock = np.arange(len(first)) % 2
        self._factor = factor
        if (np.bincount(self._mock) >= MIN_REPLICATES).sum() < 2:
            raise self.too_few(f"two groups of {MIN_REPLICATES}")

        covariates = sorted(block_keys, key=lambda key: -table[key].nunique())
        # Ids that are reused across levels must stay apart, so they count as pairs too.
        others = [labels.sample, *covariates] if labels.sample else covariates
        candidates = (donors, *(combine_codes(table[[key]])[0] for key in others))
        nested = (codes[first] for codes in candidates if is_nested(self.units, codes))
        found = (blocks for blocks in map(self._mixed_blocks, nested) if blocks.any())
        self.blocks = next(found, np.zeros(len(first), np.int64))

    def draw(self, rng: np.random.Generator) -> pd.Categorical:
        """Return a mock level for each row."""
        n_draws = int(np.clip(_MOST_DRAWN // len(self._mock), 1, _DRAWS))
        return pd.Categorical.from_codes(self._evenest(n_draws, rng)[0][self.units], self.levels)

    def has_splits(self, least: int) -> bool:
        """Tell whether there are ``least`` different permutations."""
        if len(self._mock) > _FEW_UNITS:
            return True
        draws = self._evenest(10 * _DRAWS, np.random.default_rng(0))
        return len({pd.factorize(draw)[0].tobytes() for draw in draws}) >= least

    def too_few(self, need: str) -> ValueError:
        sizes = zip(self.real.categories, np.bincount(self._real), strict=True)
        found = ", ".join(f"{level} has {size}" for level, size in sizes)
        return ValueError(f"Too few donors to shuffle {self._factor!r}: {found}. It takes {need}.")

    def _mixed_blocks(self, codes: np.ndarray) -> np.ndarray:
        """Number from 1 the groups that span real levels; the others together are block 0."""
        return np.where(pd.Series(self._real).groupby(codes).transform("nunique") > 1, codes + 1, 0)

    def _evenest(self, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        n_levels = len(self.levels)
        order = np.argsort(self.blocks + rng.random((n_draws, len(self._mock))), axis=1)
        draws = np.empty_like(order)
        draws[:, np.argsort(self.blocks, kind="stable")] = self._mock[order]
        tables = (np.bincount(self._real * n_levels + d, minlength=n_levels**2) for d in draws)
        margins = np.outer(*(np.bincount(v, minlength=n_levels) for v in (self._real, self._mock)))
        chi_square = np.array([(t**2 / np.maximum(margins.ravel(), 1)).sum() for t in tables])
        return draws[chi_square <= chi_square.min() + 1e-12]

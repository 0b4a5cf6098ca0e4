"""Find the independent units of a study, and deal them at random into mock conditions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from skde.data.design import MIN_REPLICATES
from skde.data.labels import DONOR, Labels, combine_codes
from skde.validation.choices import unknown

MOCK = "mock"
_DRAWS = 200
_MOST_DRAWN = 2_000_000
_FEW_UNITS = 12


def donor_codes(labels: Labels, donor_key: str | None) -> np.ndarray:
    """Number each row's donor; failing that its sample, and failing that the row itself."""
    table = labels.table
    if donor_key not in (None, DONOR, *table, *labels.varying):
        raise unknown("donor column", donor_key, table)
    samples = np.arange(len(table))
    if labels.sample is not None:
        samples = combine_codes(table[[labels.sample]])[0]
    if donor_key not in table:
        return samples
    donors = pd.factorize(table[donor_key])[0]
    donors = pd.factorize(np.where(donors < 0, -1 - samples, donors))[0]
    if labels.sample is None:
        return donors
    # A sample that pools several donors is the unit itself.
    whole = _is_nested(combine_codes(table[[labels.condition, labels.sample]])[0], donors)
    return donors if whole else samples


class Dealer:
    """Permutes the levels of ``factor`` among donors, so that they no longer follow the real ones.

    A unit is one donor at one level. Units trade levels only within their block: the donor in a
    paired study, else the finest of ``block_keys``. Of many such permutations, the one that
    spreads the real levels most evenly is kept, so that a real effect cancels.
    """

    def __init__(
        self, labels: Labels, factor: str, donor_key: str | None, block_keys: Sequence[str] = ()
    ) -> None:
        table = labels.table
        self.real = table[factor].astype("category").cat.remove_unused_categories().array
        donors = donor_codes(labels, donor_key)
        self.units, first = combine_codes(pd.DataFrame({"a": donors, "b": self.real.codes}))
        self._real = self._deck = self.real.codes[first].astype(np.int64)
        self.levels = self.real.categories
        if len(self.levels) == 1:
            self.levels = pd.Index([str(self.levels[0]), MOCK + "2" * (self.levels[0] == MOCK)])
            self._deck = np.arange(len(first)) % 2
        self._factor = factor
        if (np.bincount(self._deck) >= MIN_REPLICATES).sum() < 2:
            raise self.too_few(f"two groups of {MIN_REPLICATES}")

        covariates = sorted(block_keys, key=lambda key: -table[key].nunique())
        # Ids that are reused across levels must stay apart, so they count as pairs too.
        others = [labels.sample, *covariates] if labels.sample else covariates
        candidates = (donors, *(combine_codes(table[[key]])[0] for key in others))
        nested = (codes[first] for codes in candidates if _is_nested(self.units, codes))
        found = (blocks for blocks in map(self._mixed_blocks, nested) if blocks.any())
        self.blocks = next(found, np.zeros(len(first), np.int64))

    def deal(self, rng: np.random.Generator) -> pd.Categorical:
        """Return a mock level for each row."""
        n_draws = int(np.clip(_MOST_DRAWN // len(self._deck), 1, _DRAWS))
        return pd.Categorical.from_codes(self._evenest(n_draws, rng)[0][self.units], self.levels)

    def has_splits(self, least: int) -> bool:
        """Tell whether there are ``least`` different ways to deal."""
        if len(self._deck) > _FEW_UNITS:
            return True
        deals = self._evenest(10 * _DRAWS, np.random.default_rng(0))
        return len({pd.factorize(deal)[0].tobytes() for deal in deals}) >= least

    def too_few(self, need: str) -> ValueError:
        sizes = zip(self.real.categories, np.bincount(self._real), strict=True)
        found = ", ".join(f"{level} has {size}" for level, size in sizes)
        return ValueError(f"Too few donors to shuffle {self._factor!r}: {found}. It takes {need}.")

    def _mixed_blocks(self, codes: np.ndarray) -> np.ndarray:
        """Number from 1 the groups that span real levels; the others together are block 0."""
        return np.where(pd.Series(self._real).groupby(codes).transform("nunique") > 1, codes + 1, 0)

    def _evenest(self, n_draws: int, rng: np.random.Generator) -> np.ndarray:
        n_levels = len(self.levels)
        order = np.argsort(self.blocks + rng.random((n_draws, len(self._deck))), axis=1)
        deals = np.empty_like(order)
        deals[:, np.argsort(self.blocks, kind="stable")] = self._deck[order]
        cells = (np.bincount(self._real * n_levels + deal, minlength=n_levels**2) for deal in deals)
        margins = np.outer(*(np.bincount(v, minlength=n_levels) for v in (self._real, self._deck)))
        chi_square = np.array([(cell**2 / np.maximum(margins.ravel(), 1)).sum() for cell in cells])
        return deals[chi_square <= chi_square.min() + 1e-12]


def _is_nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Tell whether each group of ``inner`` lies within one of ``outer``."""
    leader = np.empty(inner.max() + 1, outer.dtype)
    leader[inner] = outer
    return bool((leader[inner] == outer).all())

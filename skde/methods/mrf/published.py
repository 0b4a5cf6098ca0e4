"""The procedure of Li et al. (2021): local fdr, EM with a simulated field, then Gibbs sampling.

Equations are the paper's, and steps are those of its section "Parameter estimation".
"""

from itertools import repeat

import numpy as np
from scipy.special import expit, log_expit, logit

from skde.methods.mrf.field import Field, FieldFit, Sites
from skde.methods.mrf.gibbs import Chain
from skde.methods.mrf.local_fdr import local_fdr
from skde.parallel import spans, thread_map
from skde.stats.tails import z_from_log_p

_MOST_SWEEPS = 20_000
_AUTO_BURN_IN = 200
_AGREEMENT = 0.02  # the largest difference between two chains' posteriors
_RIDGE = 1e-3
# Once neighbours agree everywhere, EM raises their coupling without end and the chains freeze.
_LIMITS = np.array([np.inf, 1.0, 1.0])


def fit_published(
    field: Field, z: np.ndarray, max_iter: int, n_sweeps: int | None, burn_in: int | None, seed: int
) -> FieldFit:
    """Fit the two-state field to z-scores; with ``n_sweeps=None``, sample until chains agree."""
    rng = np.random.default_rng(seed)
    own, null = local_fdr(z[field.tested])  # step 1: the mixture of equation 1
    lfdr = field.spread(np.maximum(own, 1e-100), 1.0)
    changed = max(1 - null.share, 1 - own.mean(), 1 / len(own))  # the null's share can reach 1
    log_ratio = -logit(lfdr) - logit(changed)  # log f1(z) / f0(z)

    def new_chain() -> Chain:
        return Chain(field, log_ratio, rng.random(z.shape) > lfdr, rng)

    trace = _estimate_couplings(new_chain(), logit(changed), max_iter)
    settled = trace[len(trace) // 2 :]
    couplings = settled.mean(axis=0)
    chains = [new_chain(), new_chain()]
    unchanged, agreed = sample_posterior(chains, couplings, n_sweeps, burn_in)

    spins = (1 - 2 * unchanged) * field.tested
    gamma, beta_gene, beta_cell = couplings
    neighbours = beta_gene * (field.genes @ spins) + beta_cell * (spins @ field.cell_types)
    prior = expit(gamma + neighbours)  # equation 2, at the neighbours' posterior means
    converged = agreed and _is_stationary(settled) and bool((abs(trace[-1]) < _LIMITS).all())
    sign = np.sign(z - null.mean)
    log_odds = -logit(unchanged)
    grids = lfdr, prior, expit(log_odds), expit(-log_odds), z_from_log_p(log_expit(-log_odds), sign)
    sites = [Sites(*(grid[at, c] for grid in grids)) for c, at in enumerate(field.tested.T)]
    return FieldFit(couplings, trace, converged, sites)


def sample_posterior(
    chains: list[Chain], couplings: np.ndarray, n_sweeps: int | None, burn_in: int | None
) -> tuple[np.ndarray, bool]:
    """Return each site's posterior probability of no change, and whether two chains agree on it."""
    if burn_in is None:
        burn_in = _AUTO_BURN_IN if n_sweeps is None else n_sweeps // 2
    size = chains[0].most_sweeps

    def run(sweeps: slice) -> np.ndarray:
        jobs = zip(chains, repeat(sweeps.stop - sweeps.start))
        return np.array(thread_map(lambda job: job[0].run(couplings, job[1]), jobs))

    for sweeps in spans(burn_in, size):
        run(sweeps)
    totals = np.zeros((2, *chains[0].states.shape))
    for sweeps in spans(_MOST_SWEEPS if n_sweeps is None else n_sweeps - burn_in, size):
        totals += run(sweeps)
        agreed = bool(abs(totals[0] - totals[1]).max() <= _AGREEMENT * sweeps.stop)
        if agreed and n_sweeps is None:
            break
    return np.minimum(totals.mean(axis=0) / sweeps.stop, 1), agreed


def _estimate_couplings(chain: Chain, gamma: float, max_iter: int) -> np.ndarray:
    """Alternate a Gibbs sweep (step 4), the posteriors (step 2) and the maximum of Q (step 3).

    By equation 2, Q is the likelihood of a logistic regression of the posteriors on the sums of
    the neighbours' states.
    """
    tested = chain.field.tested
    log_ratio = chain.log_ratio[tested]
    trace = [np.array([gamma, 0.0, 0.0])]
    sums = chain.neighbour_sums()
    for _ in range(max_iter):
        chain.run(trace[-1], 1, sums)
        sums = chain.neighbour_sums()
        predictors = np.array([np.ones(len(log_ratio)), sums[0][tested], sums[1][tested]])
        posterior = expit(log_ratio + trace[-1] @ predictors)
        trace.append(_logistic_fit(predictors, posterior, trace[-1]))
    return np.array(trace[1:])


def _logistic_fit(predictors: np.ndarray, response: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Run Newton's method. A faint ridge holds the coupling of an absent network at zero."""
    coefficients = start
    for _ in range(25):
        fitted = expit(coefficients @ predictors)
        information = (predictors * (fitted * (1 - fitted))) @ predictors.T + _RIDGE * np.eye(3)
        score = predictors @ (response - fitted) - _RIDGE * coefficients
        free = (abs(coefficients) < _LIMITS) | (coefficients * score < 0)
        step = np.zeros(3)
        step[free] = np.linalg.solve(information[np.ix_(free, free)], score[free])
        move = np.sqrt(np.mean((step @ predictors) ** 2))
        coefficients = np.clip(coefficients + step / max(move, 1), -_LIMITS, _LIMITS)
        if move < 1e-3:
            break
    return coefficients


def _is_stationary(trace: np.ndarray) -> bool:
    """Tell whether the two halves of a trace differ by less than it wanders within them."""
    if len(trace) < 8:
        return False
    early, late = np.array_split(trace, 2)
    wander = np.sqrt(early.var(axis=0) + late.var(axis=0))
    return bool((abs(early.mean(axis=0) - late.mean(axis=0)) <= 2 * wander + 1e-9).all())

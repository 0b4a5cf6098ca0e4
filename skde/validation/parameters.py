"""Check the parameters of estimators and functions against what they may be."""

from collections.abc import Callable, Mapping
from math import inf, isfinite
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from pandas.api.types import is_list_like

from skde.validation.choices import unknown


class Rule(NamedTuple):
    expected: str
    holds: Callable[[Any], bool]


def whole(least: int, *others: Any) -> Rule:
    """Allow whole numbers from ``least`` up, and ``others``."""
    expected = " or ".join([f"a whole number of at least {least}", *map(repr, others)])
    return Rule(expected, lambda v: v >= least if _is_whole(v) else _is_among(v, others))


def number(least: float, most: float = inf) -> Rule:
    """Allow finite numbers from ``least`` to ``most``."""
    span = f"of at least {least:g}" if most == inf else f"from {least:g} to {most:g}"
    return Rule(
        f"a number {span}",
        lambda v: isinstance(v, Real) and isfinite(v) and least <= float(v) <= most,
    )


def one_or_two(rule: Rule) -> Rule:
    """Allow what ``rule`` does, or a pair of such values."""

    def holds(value: Any) -> bool:
        if isinstance(value, tuple | list):
            return len(value) == 2 and all(map(rule.holds, value))
        return rule.holds(value)

    return Rule(f"{rule.expected}, or a pair of them", holds)


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _is_among(value: Any, options: tuple) -> bool:
    return (value is None or isinstance(value, str | int)) and value in options


PROBABILITY = Rule("a number between 0 and 1", lambda v: isinstance(v, Real) and 0 < float(v) < 1)
SHARE = number(0, 1)
NAME = Rule("a string or None", lambda v: v is None or isinstance(v, str))
GENES = Rule(
    "a list of gene names or None", lambda v: v is None or (is_list_like(v) and len(v) > 0)
)
FLAG = Rule("True or False", lambda v: isinstance(v, Integral | np.bool_) and v in (0, 1))
N_JOBS = Rule("a whole number other than 0", lambda v: v is None or (_is_whole(v) and v != 0))
SEED = Rule(
    "a whole number of at least 0, a RandomState or None",
    lambda v: v is None or hasattr(v, "randint") or (_is_whole(v) and 0 <= v < 2**32),
)


def check_parameters(estimator: Any, rules: Mapping[str, Rule | tuple]) -> None:
    """Raise for the first of an estimator's parameters that breaks its rule."""
    check_arguments({name: getattr(estimator, name) for name in rules}, **rules)


def check_arguments(arguments: Mapping[str, Any], **rules: Rule | tuple) -> None:
    """Raise for the first argument that breaks its rule; a plain tuple lists the choices."""
    for name, rule in rules.items():
        value = arguments[name]
        if not isinstance(rule, Rule):
            if not _is_among(value, rule):
                raise unknown(name, value, rule)
        elif not rule.holds(value):
            raise ValueError(f"{name} must be {rule.expected}, not {value!r}.")


def generator(random_state: Any) -> np.random.Generator:
    """Take a seed, None, a Generator or scikit-learn's RandomState."""
    if isinstance(random_state, np.random.RandomState):
        random_state = random_state.randint(2**31)
    if not isinstance(random_state, np.random.Generator):
        check_arguments({"random_state": random_state}, random_state=whole(0, None))
    return np.random.default_rng(random_state)

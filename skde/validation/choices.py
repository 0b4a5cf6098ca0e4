"""Match what a user typed to what exists, and word the error when nothing matches."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


def listing(values: Iterable[Any], most: int = 12) -> str:
    """Quote the first ``most`` values, and count the rest."""
    texts = [repr(str(value)) for value in values]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more if texts else "none"


def near_matches(value: Any, options: Iterable[Any], cutoff: float = 0.6) -> list[str]:
    """Return the few options that are spelled most like ``value``."""
    folded = {str(option).casefold(): str(option) for option in options}
    return [folded[n] for n in get_close_matches(str(value).casefold(), folded, cutoff=cutoff)]


def unknown(what: str, value: Any, options: Iterable[Any]) -> ValueError:
    """Return the error for a ``value`` that is not among ``options``, with its near matches."""
    names = [str(option) for option in options]
    near = near_matches(value, names)
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    return ValueError(f"Unknown {what} {value!r}.{hint} The choices are: {listing(names)}.")


def position(what: str, value: Any, options: Iterable[Any]) -> int:
    """Find ``value`` among ``options``; ``"1"`` finds ``1.0``, as a command line needs."""
    options = list(options)
    for spell in (str, _as_number):
        found = [i for i, option in enumerate(options) if spell(option) == spell(value)]
        if len(found) == 1:
            return found[0]
    raise unknown(what, value, options)


def _as_number(value: Any) -> float | str:
    try:
        return float(value)
    except (TypeError, ValueError):
        return " ".join(str(value).split())

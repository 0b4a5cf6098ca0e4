"""Match what a user typed to what exists, and word the error when nothing matches."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


def listing(values: Iterable[Any], most: int = 12) -> str:
    """Quote the first ``most`` values, and count the rest."""
    texts = [repr(str(value)) for value in values]
    more = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + more if texts else "none"


def unknown(what: str, value: Any, options: Iterable[Any]) -> ValueError:
    """Return the error for a ``value`` that is not among ``options``, with its near matches."""
    names = [str(option) for option in options]
    folded = {name.casefold(): name for name in names}
    near = [folded[name] for name in get_close_matches(str(value).casefold(), folded)]
    hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
    return ValueError(f"Unknown {what} {value!r}.{hint} The choices are: {listing(names)}.")


def position(what: str, value: Any, options: Iterable[Any]) -> int:
    """Find ``value`` among ``options``; ``"1"`` finds ``1``, as a command line needs."""
    options = list(options)
    for i, option in enumerate(options):
        if str(option) == str(value) or (isinstance(value, int | float) and option == value):
            return i
    raise unknown(what, value, options)

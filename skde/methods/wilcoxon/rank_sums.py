"""Mann-Whitney statistics of many groups from one sort of each gene's non-zero values."""

import numpy as np

from skde.parallel import kernel

_SMALL = 24  # insertion sort is faster up to here
_MOST_BITS = 15
_SIGN = np.uint64(1 << 63)


@kernel
def rank_sums(
    starts: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    groups: np.ndarray,
    sizes: np.ndarray,
    references: np.ndarray,
    which: np.ndarray,
    tests: np.ndarray,
    first_gene: int,
    out: np.ndarray,
) -> None:
    """Compare each group ``tests[c]`` with ``references[which[c]]``, where -1 is the rest.

    The first three arguments are ``Columns`` whose cells are in order of group; they are
    overwritten. ``out[:, c, first_gene + gene]`` receives U and its variance under the null.
    """
    longest = 0
    for gene in range(len(starts) - 1):
        longest = max(longest, starts[gene + 1] - starts[gene])
    spare_keys, spare_labels = np.empty(longest, np.uint64), np.empty(longest, np.uint32)
    buckets = np.empty((1 << _MOST_BITS) + 1, np.uint32)
    pending = np.empty((longest // _SMALL + 1, 2), np.int64)
    tallies, found = np.empty((len(sizes), 3)), np.empty((len(references), 2, len(sizes)))
    for gene in range(len(starts) - 1):
        own = slice(starts[gene], starts[gene + 1])
        keys, labels = values[own].view(np.uint64), cells[own]
        for i in range(keys.size):
            # Flipped like this, the bits of floats sort as unsigned integers.
            keys[i] = ~keys[i] if keys[i] & _SIGN else keys[i] | _SIGN
            labels[i] = groups[labels[i]]
        _sort(keys, labels, (spare_keys, spare_labels, buckets, pending))
        for k, reference in enumerate(references):
            _compare(keys, labels, sizes, reference, spare_labels, tallies, found[k])
        for c, test in enumerate(tests):
            for statistic in range(2):
                out[statistic, c, first_gene + gene] = found[which[c], statistic, test]


@kernel
def _sort(keys: np.ndarray, labels: np.ndarray, scratch: tuple) -> None:
    """Sort stably by key: into buckets by leading bits until all are small, then by insertion."""
    spare_keys, spare_labels, buckets, pending = scratch
    pending[0, 0], pending[0, 1], n_pending = 0, keys.size, int(keys.size > _SMALL)
    while n_pending:
        n_pending -= 1
        start, stop = pending[n_pending, 0], pending[n_pending, 1]
        own_keys, own_labels = keys[start:stop], labels[start:stop]
        low = high = own_keys[0]
        for i in range(own_keys.size):
            low, high = min(low, own_keys[i]), max(high, own_keys[i])
        if low == high:
            continue
        shift, most = np.uint64(0), np.uint64(min(4 * own_keys.size, 1 << _MOST_BITS))
        while (high - low) >> shift >= most:
            shift += np.uint64(1)
        places = buckets[: np.int64((high - low) >> shift) + 1]
        places[:] = 0
        for i in range(own_keys.size):
            places[(own_keys[i] - low) >> shift] += 1
            spare_keys[i], spare_labels[i] = own_keys[i], own_labels[i]
        filled = 0
        for bucket in range(places.size):
            size, places[bucket] = places[bucket], filled
            if size > _SMALL:
                pending[n_pending, 0], pending[n_pending, 1] = start + filled, start + filled + size
                n_pending += 1
            filled += size
        for i in range(own_keys.size):
            bucket = (spare_keys[i] - low) >> shift
            at = places[bucket]
            own_keys[at], own_labels[at], places[bucket] = spare_keys[i], spare_labels[i], at + 1
    for i in range(1, keys.size):
        key, label, at = keys[i], labels[i], i
        if key < keys[i - 1]:
            while at and key < keys[at - 1]:
                keys[at], labels[at] = keys[at - 1], labels[at - 1]
                at -= 1
            keys[at], labels[at] = key, label


@kernel
def _compare(
    keys: np.ndarray,
    labels: np.ndarray,
    sizes: np.ndarray,
    reference: int,
    below: np.ndarray,
    tallies: np.ndarray,
    out: np.ndarray,
) -> None:
    """Count each value's wins over the pool: the reference, or everything for the rest.

    Both walks are free of branches, since the ends of ties cannot be predicted.
    """
    everyone = reference < 0
    n_pool = sizes.sum() if everyone else sizes[reference]
    seen, before, negative, previous = 0, 0, 0, _SIGN
    for i in range(keys.size):
        before = before if keys[i] == previous else seen
        below[i], previous = before, keys[i]
        member = everyone | (labels[i] == reference)
        seen += member
        negative += member & (keys[i] < _SIGN)
    pool_zeros = n_pool - seen

    # A value that joins a tie of m raises the sum of t^3 - t over ties by 3m(m + 1).
    tallies[:] = 0
    through, run, previous, previous_label, pool_ties = 0, 0, _SIGN, np.uint32(0), 0.0
    for j in range(keys.size):
        at = np.uint64(keys.size - 1 - j)
        key, label = keys[at], labels[at]
        through = through if key == previous else seen
        run = (run + 1) * ((key == previous) & (label == previous_label))
        previous, previous_label = key, label
        member, tied = everyone | (label == reference), through - below[at]
        seen -= member
        pool_ties += member * (tied * tied - 1)
        tallies[label, 0] += 1
        tallies[label, 1] += through + below[at] + 2 * pool_zeros * (key > _SIGN)
        tallies[label, 2] += (tied + run) * (tied + run + 1)

    for group, size in enumerate(sizes):
        zeros = size - tallies[group, 0]
        wins = tallies[group, 1] / 2 + zeros * (negative + pool_zeros / 2)
        n, tied_zeros, ties = float(n_pool), float(pool_zeros), pool_ties
        if everyone:
            wins -= size * size / 2
        else:
            n, tied_zeros, ties = n + size, tied_zeros + zeros, ties + 3 * tallies[group, 2]
        untied = (n - tied_zeros) * (n * n + n * tied_zeros + tied_zeros * tied_zeros - 1) - ties
        out[0, group] = wins
        out[1, group] = size * (n - size) * untied / (12 * n * (n - 1))

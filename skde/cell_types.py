"""Run a method's hook on each cell type, and collect what was tested and what was not."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from skde.data.design import Contrast, Design, StudyDesign
from skde.data.labels import Labels, Skipped
from skde.data.profiles import TOO_RARE, Profiles
from skde.data.sides import side_sizes
from skde.parallel import n_threads, thread_map
from skde.results import Block, Statistics, make_block
from skde.validation import NothingToTest


def fit_cell_types(
    labels: Labels,
    study: StudyDesign,
    profiles: Callable[[np.ndarray, Design], Profiles],
    hook: Callable[[Profiles, Design], list[Statistics]],
    verbose: bool,
) -> tuple[list[Block], list[Skipped]]:
    """Return the blocks, by contrast and then by cell type, and all that was left out.

    ``profiles`` is given one cell type's rows of the matrix, and their design.
    """
    cell_types = labels.table.groupby(labels.cell_type, observed=True).indices

    def test(cell_type: Any) -> tuple[list[Block], list[Skipped]]:
        rows, design, skipped = study.restrict(cell_types[cell_type])
        blocks = []
        if design is not None:
            data = profiles(labels.rows[rows], design)
            if data.genes.size:
                blocks = _blocks(cell_type, data, hook(data, design))
            else:
                skipped.append(Skipped(data.why_no_genes()))
        progress.update()
        return blocks, [row._replace(cell_type=str(cell_type)) for row in skipped]

    levels = labels.table[labels.cell_type].cat.categories
    ordered = [level for level in levels if level in cell_types]
    # Threads take a cell type each if that keeps them all busy, and otherwise share each one.
    largest = max(map(len, cell_types.values()))
    run: Any = thread_map if largest * n_threads() * 1.5 <= len(labels.rows) else map
    with tqdm(total=len(ordered), desc="Cell types", disable=not verbose) as progress:
        outcomes = list(run(test, ordered))
    place = {spec.name: i for i, spec in enumerate(study.specs)}
    blocks = sorted((b for found, _ in outcomes for b in found), key=lambda b: place[b.contrast])
    skipped = [row for _, rows in outcomes for row in rows]
    if not blocks:
        raise NothingToTest(_nothing_tested(skipped, labels))
    emptied = {row.cell_type for row in labels.skipped} - {"", *map(str, ordered)}
    skipped += [Skipped("no sample is left", cell_type=name) for name in sorted(emptied)]
    return blocks, [*labels.skipped, *skipped]


def warn_if_rows_are_cells(blocks: list[Block]) -> None:
    """Warn if the filter for samples left next to nothing, as it does of single cells."""
    tested = sum(len(block.genes) for block in blocks)
    expressed = tested + sum(int((block.status == TOO_RARE).sum()) for block in blocks)
    if tested < 0.05 * expressed:
        warnings.warn(
            f"Only {tested // len(blocks)} of {expressed // len(blocks)} expressed genes pass the "
            "filter for samples. If the rows are single cells, name their samples with "
            "sample_key, or set unit='cell'.",
            stacklevel=4,
        )


def _blocks(cell_type: Any, data: Profiles, statistics: list[Statistics]) -> list[Block]:
    def finish(pair: tuple[Contrast, Statistics]) -> Block:
        contrast, found = pair
        low, high = data.means(contrast)
        found.columns |= {"mean_reference": low, "mean_test": high}
        block = make_block(contrast.name, cell_type, data.status, found)
        block.sizes = side_sizes(data.design, contrast)
        return block

    return thread_map(finish, zip(data.design.contrasts, statistics, strict=True))


def _nothing_tested(skipped: list[Skipped], labels: Labels) -> str:
    if labels.condition == labels.cell_type:
        return (
            f"Nothing can be tested: {labels.condition!r} is both the condition and the cell type, "
            "and each cell type is tested on its own. To compare cell types with each other, set "
            "cell_type_key=None."
        )
    lines = [f"{row.cell_type}, {row.contrast or 'all contrasts'}: {row.reason}" for row in skipped]
    dropped = sum(bool(row.sample) for row in labels.skipped)
    if dropped:
        lines.insert(
            0, f"{dropped} samples were dropped first, such as: {labels.skipped[-1].reason}"
        )
    more = [f"and {len(lines) - 6} more"] if len(lines) > 6 else []
    return "\n  ".join(["Nothing can be tested.", *lines[:6], *more])

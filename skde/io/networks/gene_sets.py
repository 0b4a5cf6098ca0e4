"""Read gene sets in the GMT format."""

import re
from pathlib import Path

from skde.io.parsing.names import clean, report_dates, unquote
from skde.io.parsing.source import FileError, FilePath, lines, open_text, reading

# Enrichr's libraries may give a gene as "TP53,1.0", but yeast's ARG5,6 is a name.
_WEIGHT = re.compile(r",\s*-?\d+\.\d+(?:[eE][-+]?\d+)?$")


def read_gene_sets(path: FilePath) -> dict[str, list[str]]:
    """Read a GMT file: on each line a name, a description and the genes, separated by tabs.

    Parameters
    ----------
    path : path-like
        The file, compressed or not.

    Returns
    -------
    dict
        The genes of each set, each once, in the file's order.
    """
    path = Path(path)
    sets: dict[str, list[str]] = {}
    with reading(path, "gene sets"), open_text(path) as handle:
        for number, line in enumerate(lines(path, handle), 1):
            if not line.strip() or line.startswith("#"):
                continue
            name, *rest = (clean(unquote(cell)) for cell in line.split("\t"))
            if not name or not rest:
                raise FileError(
                    path,
                    f"line {number} is not a name, a description and genes, separated by tabs: "
                    f"{line.strip()[:60]!r}.",
                )
            genes = list(dict.fromkeys(_WEIGHT.sub("", gene) for gene in rest[1:] if gene))
            if sets.setdefault(name, genes) != genes:
                raise FileError(path, f"line {number} repeats the name {name!r} with other genes.")
    if not any(sets.values()):
        raise FileError(path, "holds no gene sets.")
    report_dates(path.name, sorted(set().union(*sets.values())))
    return sets

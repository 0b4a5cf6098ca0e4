"""Simulations that ``compare`` and the command line know by name."""

from collections.abc import Callable
from functools import partial

from skde.simulation.generators.cohort import make_cohort
from skde.simulation.generators.multimodal import make_multimodal
from skde.simulation.generators.network_study import make_network_study
from skde.simulation.study import Study

SCENARIOS: dict[str, Callable[..., Study]] = {
    "cohort": make_cohort,
    "null": partial(make_cohort, fraction_changed=0),
    "scattered": partial(make_cohort, clustered=False, sharing=0),
    "one-sided": partial(make_cohort, fraction_changed=0.3, fraction_up=0.9),
    "few-donors": partial(make_cohort, n_donors=3),
    "many-donors": partial(make_cohort, n_donors=30, n_cells=30, effect_size=(0.2, 0.6)),
    "unbalanced": partial(make_cohort, n_donors=(9, 3), unevenness=0.8, missing=0.1),
    "uneven-depth": partial(make_cohort, depth_ratio=0.25),
    "coexpressed": partial(make_cohort, coexpression=0.8, donor_sharing=0.9),
    "outlier": partial(make_cohort, n_outliers=1),
    "paired": partial(make_cohort, paired=True),
    "batch": partial(make_cohort, n_batches=3),
    "network": make_network_study,
    "network-a": partial(make_network_study, scenario="A"),
    "network-b": partial(make_network_study, scenario="B"),
    "network-c": partial(make_network_study, scenario="C"),
    "multimodal": make_multimodal,
}

"""Run methods on repeated draws of scenarios, in parallel, keeping what is finished."""

import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from tqdm.auto import tqdm

from skde.io.atomic import atomic_path
from skde.metrics import evaluate
from skde.parallel import threads
from skde.pipeline import final_method
from skde.results import as_table
from skde.simulation.harness.estimators import fit_copy
from skde.simulation.harness.fingerprint import fingerprint
from skde.simulation.study import Study
from skde.validation.limits import refuse_above
from skde.validation.parameters import N_JOBS, check_arguments, generator, whole

MOST_FITS = 1_000_000
LABELS = ["scenario", "method", "repeat", "seed"]


@dataclass(frozen=True)
class Trial:
    """A scenario, the methods to fit to each draw of it, and how to score them.

    ``contrast`` selects one from results that have several.
    """

    scenario: str
    source: Study | Callable[..., Study]
    methods: dict[str, Any]
    direction: bool = True
    contrast: str | None = None
    extra_metrics: Callable[[Any, Study], Mapping[str, float]] | None = None

    def run(self, seed: int) -> dict[str, dict[str, Any]]:
        """Draw one study, and return each method's record."""
        with threads(1):
            study = (
                self.source if isinstance(self.source, Study) else self.source(random_state=seed)
            )
            if not isinstance(study, Study):
                raise ValueError(
                    f"The scenario {self.scenario!r} must return a Study, "
                    f"not a {type(study).__name__}."
                )
            return {name: self._record(m, study, seed) for name, m in self.methods.items()}

    def _record(self, method: Any, study: Study, seed: int) -> dict[str, Any]:
        start = time.perf_counter()
        try:
            fitted = fit_copy(method, study, seed)
            seconds = time.perf_counter() - start
            return self.score(fitted, study) | {"seconds": seconds, "error": ""}
        except Exception as error:  # one method's failure is a result, and the others go on
            explained = isinstance(error, ValueError) and str(error)
            return {"error": explained or f"{type(error).__name__}: {error}"}

    def score(self, fitted: Any, study: Study) -> dict[str, float]:
        """Return the rates, with ``fdr`` over what the method says that it holds it over."""
        results, method = as_table(fitted), final_method(fitted)
        if self.contrast is not None:
            results = results[results["contrast"] == self.contrast]
        scope = getattr(method, "fdr_scope", "study")
        rates = evaluate(results, study, direction=self.direction, fdr_scope=scope).to_dict()
        rates["study_fdr"] = rates["false_calls"] / max(rates["calls"], 1)
        extra = self.extra_metrics(fitted, study) if self.extra_metrics else {}
        record = {"alpha": getattr(method, "alpha", np.nan), **rates, **extra}
        return {str(name): float(value) for name, value in record.items()}


def run_trials(
    trials: list[Trial],
    *,
    repeats: int,
    n_jobs: int | None,
    cache: Any,
    verbose: bool | None,
    random_state: Any,
) -> pd.DataFrame:
    """Return a row for each trial, method and repeat, in that order."""
    check_arguments(locals(), repeats=whole(1), n_jobs=N_JOBS)
    n_methods = sum(len(trial.methods) for trial in trials)
    refuse_above(MOST_FITS, repeats * n_methods, "fits", "Ask for fewer repeats.")
    seeds = generator(random_state).integers(2**31, size=repeats).tolist()
    store = _Store(cache, trials)
    wanted = [
        (t, name, repeat)
        for t, trial in enumerate(trials)
        for name in trial.methods
        for repeat in range(1 if isinstance(trial.source, Study) else repeats)
    ]
    records = {(t, name, repeat): store.read(t, name, seeds[repeat]) for t, name, repeat in wanted}
    pending: dict[tuple[int, int], dict[str, Any]] = {}
    for t, name, repeat in wanted:
        if records[t, name, repeat] is None:
            pending.setdefault((repeat, t), {})[name] = trials[t].methods[name]

    tasks = [
        delayed(_run)(key, replace(trials[key[1]], methods=methods), seeds[key[0]])
        for key, methods in sorted(pending.items())
    ]
    # Single tasks, so that each is saved as it ends; this process saves, as workers may be remote.
    parallel = Parallel(
        n_jobs if len(tasks) > 1 else 1, batch_size=1, return_as="generator_unordered"
    )
    done = len(wanted) - sum(map(len, pending.values()))
    hidden = None if verbose is None else not verbose
    with tqdm(total=len(wanted), initial=done, desc="Fits", disable=hidden) as progress:
        for (repeat, t), outcome in parallel(tasks):
            for name, record in outcome.items():
                records[t, name, repeat] = record
                store.write(t, name, seeds[repeat], record)
            progress.update(len(outcome))

    rows = pd.DataFrame(
        dict(zip(LABELS, (trials[t].scenario, name, repeat, seeds[repeat]), strict=True)) | record
        for (t, name, repeat), record in records.items()
    )
    # The usual columns are there even if every fit failed.
    usual = ["alpha", *evaluate(pd.DataFrame({"gene": ["g"], "padj": [1]}), []).index, "study_fdr"]
    last = ["seconds", "error"]
    first = dict.fromkeys(name for name in (*LABELS, *usual, *rows) if name not in last)
    return rows.reindex(columns=[*first, *last])


def _run(key: tuple[int, int], trial: Trial, seed: int) -> tuple[tuple[int, int], dict]:
    return key, trial.run(seed)


class _Store:
    """A folder with a small file for each finished fit. Failures are not kept, but tried again."""

    def __init__(self, folder: Any, trials: list[Trial]) -> None:
        self.stems: dict[tuple[int, str], Path] = {}
        if folder is None:
            return
        Path(folder).mkdir(parents=True, exist_ok=True)
        for t, trial in enumerate(trials):
            setting = fingerprint(replace(trial, scenario="", methods={}))
            for name, method in trial.methods.items():
                self.stems[t, name] = Path(folder, fingerprint(setting, method)[:32])

    def read(self, t: int, name: str, seed: int) -> Any:
        try:
            return json.loads(self._path(t, name, seed).read_text()) if self.stems else None
        except (FileNotFoundError, ValueError):
            return None

    def write(self, t: int, name: str, seed: int, record: dict[str, Any]) -> None:
        if self.stems and not record["error"]:
            with atomic_path(self._path(t, name, seed)) as path:
                path.write_text(json.dumps(record))

    def _path(self, t: int, name: str, seed: int) -> Path:
        return self.stems[t, name] / f"{seed}.json"

import numpy as np
import pandas as pd
import pytest

from skde import Limma
from skde.validation import NothingToTest

COUNTS = np.random.default_rng(0).poisson(100, (9, 30))
LABELS = pd.DataFrame({"condition": np.repeat(["a", "b vs c", "d"], 3), "age": np.arange(9) % 4})


def test_contrasts_name_their_column_and_sides():
    options = {"design": "~ age + condition", "contrast": ["condition", "age"], "reference": "rest"}
    found = Limma(sample_key=None, **options).fit(COUNTS, LABELS).contrasts_
    assert found.iloc[1].tolist() == ["b vs c vs rest", "condition", ("b vs c",), ("a", "d")]
    assert found.iloc[3].tolist() == ["age", None, None, None]


def test_a_study_without_replicates_has_nothing_to_test():
    with pytest.raises(NothingToTest, match="needs 2 replicates"):
        Limma().fit(COUNTS[:2], ["a", "b"])

"""The model under the default modes of both headline methods.

Equation numbers are those of docs/model.md. In order: ``response`` (1 and 2), ``regression`` (3 to
5), ``variance`` (6 to 8), ``mixture`` (9 to 12) and ``q_values`` (13 and 14).
"""

from skde.methods.calibrated.estimator import CalibratedTest

__all__ = ["CalibratedTest"]

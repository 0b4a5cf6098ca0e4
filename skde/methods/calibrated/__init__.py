"""The moderated test under the default modes of both headline methods.

It is limma's t-test, changed wherever real donors break that test's assumptions: ``strata``
removes what depth does to genes of each expression level, ``replicates`` fits the design,
``moderation`` gives each variance a prior, and ``pooling`` turns all the fits into statistics.
"""

from skde.methods.calibrated.estimator import CalibratedTest

__all__ = ["CalibratedTest"]

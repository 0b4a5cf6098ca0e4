"""The Wilcoxon rank-sum test."""

from skde.methods.wilcoxon.estimator import Wilcoxon

__all__ = ["Wilcoxon"]

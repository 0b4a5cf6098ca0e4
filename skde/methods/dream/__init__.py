"""The linear mixed model of dream (Hoffman and Roussos 2021)."""

from skde.methods.dream.estimator import Dream

__all__ = ["Dream"]

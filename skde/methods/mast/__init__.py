"""The hurdle model of MAST (Finak et al. 2015)."""

from skde.methods.mast.estimator import MAST

__all__ = ["MAST"]

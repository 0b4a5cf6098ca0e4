"""DESeq2's Wald test (Love et al. 2014)."""

from skde.methods.deseq2.estimator import DESeq2

__all__ = ["DESeq2"]

"""From decoded rows to bins: survey the values, choose cuts and a packing, then bin each block."""

from distboost.data.binning.blocks import BinnedBlock, bin_block
from distboost.data.binning.packing import evaluation_packing
from distboost.data.binning.plan import plan_binning

__all__ = ["BinnedBlock", "bin_block", "evaluation_packing", "plan_binning"]

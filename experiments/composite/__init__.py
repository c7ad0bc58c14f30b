"""An unknown shift in normal noise: figures 6 and 9 to 11 of Braca et al. (arXiv:2207.10939)."""

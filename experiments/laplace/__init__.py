"""A shift in Laplace noise: figures 6 to 8 and appendix B of Braca et al. (arXiv:2207.10939)."""

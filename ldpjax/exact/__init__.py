"""A discrete law, its lattice and its convolution, in NumPy."""

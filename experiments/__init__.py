"""Studies built on the public API. Run each as ``python -m experiments.NAME``."""

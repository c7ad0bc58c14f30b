"""The law of the statistic under one hypothesis, with one module for each reading of the data."""

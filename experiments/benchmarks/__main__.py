"""Every benchmark, on whatever device JAX finds."""

from experiments.benchmarks import sampling, scores, sweeps, training
from experiments.benchmarks.timing import main

if __name__ == "__main__":
    main(scores.run, training.run, sampling.run, sweeps.run)

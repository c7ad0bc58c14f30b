"""Every benchmark, on whatever device JAX finds."""

from experiments.benchmarks import rules, sampling, scores, sweeps, training
from experiments.benchmarks.timing import main

if __name__ == "__main__":
    main(scores.run, rules.run, training.run, sampling.run, sweeps.run)

from experiments import study
from experiments.mnist import claims, figures, run

study.main("mnist", run.FULL, run.QUICK, run.run, figures.figures, claims.claims)

from experiments import study
from experiments.laplace import claims, figures, run

study.main("laplace", run.FULL, run.QUICK, run.run, figures.figures, claims.claims)

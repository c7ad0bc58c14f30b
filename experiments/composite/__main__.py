from experiments import study
from experiments.composite import claims, figures, run

study.main("composite", run.FULL, run.QUICK, run.run, figures.figures, claims.claims)

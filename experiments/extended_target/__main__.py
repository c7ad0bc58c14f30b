from experiments import study
from experiments.extended_target.claims import claims
from experiments.extended_target.figures import figures
from experiments.extended_target.run import FULL, QUICK, run

if __name__ == "__main__":
    study.main("extended_target", FULL, QUICK, run, figures, claims)

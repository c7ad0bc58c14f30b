from experiments import study
from experiments.radar.claims import claims
from experiments.radar.figures import figures
from experiments.radar.run import FULL, QUICK, run

INPUTS = {
    "frames": "a Navico HALO capture, .npz files or images; by default the one in LDPJAX_DATA",
    "labels": "a JSON file of boxes; without one, the five largest echoes of a scan are tried",
}

if __name__ == "__main__":
    study.main("radar", FULL, QUICK, run, figures, claims, INPUTS)

from . import objectives as objectives
from .networks import CNN as CNN
from .networks import MLP as MLP
from .networks import Mixture as Mixture
from .networks import Standardize as Standardize
from .training import Fit as Fit
from .training import train as train
from .training import train_many as train_many

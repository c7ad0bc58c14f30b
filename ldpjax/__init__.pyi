from . import detectors as detectors
from . import io as io
from . import models as models
from . import plots as plots
from . import theory as theory
from .results import Estimate as Estimate
from .results import Status as Status

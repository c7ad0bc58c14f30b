from .lmgf import ChainDiagnostics as ChainDiagnostics
from .lmgf import tilted_lmgf as tilted_lmgf
from .monte_carlo import monte_carlo_tail as monte_carlo_tail
from .tail import TiltedThreshold as TiltedThreshold
from .tail import tilted_tail as tilted_tail
from .tail import tilted_threshold as tilted_threshold

"""Models of the data, the statistics computed from them, and their exact LLRs and LMGFs."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

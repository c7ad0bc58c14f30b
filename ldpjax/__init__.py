"""How often a detector errs, when errors are too rare to count.

Names load on first use, so importing ldpjax starts no backend and changes no setting.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

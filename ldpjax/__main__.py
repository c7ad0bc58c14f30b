"""``python -m ldpjax``."""

from ldpjax.cli import main

main()

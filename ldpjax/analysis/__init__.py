"""The users' questions about two hypotheses, written once for scores and for models."""

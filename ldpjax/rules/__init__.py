"""What is deployed: a test or an alarm on mapped scores. Nothing here imports JAX."""

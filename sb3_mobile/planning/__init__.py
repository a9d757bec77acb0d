"""Policy optimizers, and behavioral cloning from observation (BCO)."""

"""The user's own simulators as a model of the real env."""

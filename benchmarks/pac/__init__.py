"""The benchmark of the PAC trainer: `python -m benchmarks.pac`, from the repository's root."""

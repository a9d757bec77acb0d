"""Planning, confidence sets and certificates for simulators that list their probabilities."""

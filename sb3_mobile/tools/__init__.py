"""Utilities around training: output directories, reports, evaluation, comparison and recording."""

"""Demonstrations, real steps and files."""

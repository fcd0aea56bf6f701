"""Simulation of examinees, and the statistics of a study."""

"""Simulation studies: a grid of designs, run in shards and summarised."""

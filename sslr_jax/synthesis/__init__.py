"""Simulated data for tests and benchmarks: corruptions of real clips, and recordings that are joined from them."""

"""Metrics, confidence intervals, and evaluation of a stored model on held-out clips."""

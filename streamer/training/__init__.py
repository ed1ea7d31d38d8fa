"""Fitting a model to history, and deciding whether it is better."""

"""Forecasts for live sensor streams."""

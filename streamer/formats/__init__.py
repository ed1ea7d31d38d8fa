"""Bytes and files to readings, and forecasts to bytes."""

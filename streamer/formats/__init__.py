"""Bytes and files to readings; forecasts to bytes."""

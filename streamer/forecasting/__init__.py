"""The engine: readings in, forecasts out. It does no I/O and reads no clock."""

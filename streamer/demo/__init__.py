"""A simulated plant, and a live view of its forecasts."""

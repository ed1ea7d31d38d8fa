"""Walk-forward backtests."""

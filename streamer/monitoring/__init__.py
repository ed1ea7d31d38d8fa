"""What an operator sees of a running daemon: metrics, health and logs."""

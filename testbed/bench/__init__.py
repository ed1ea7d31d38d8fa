"""The benchmarks. They run the real commands, and measure them from outside."""

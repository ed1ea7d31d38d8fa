"""Real servers and real daemons on loopback, for the tests, the demo, the chaos run and the benchmarks."""

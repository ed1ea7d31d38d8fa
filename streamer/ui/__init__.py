"""Read-only views of a running fleet, made from its topics and its checkpoints. They never talk to a worker."""

"""Retraining beside the daemon. It only writes to the registry, from which every worker takes its model."""

from streamer.service.retraining.supervisor import retrain_forever

__all__ = ["retrain_forever"]

"""Importing this does the slow part of a daemon's start, once for all that are forked afterwards."""

import importlib

import torch

from streamer.forecasting import warmup
from streamer.formats import encoder

importlib.import_module("streamer.service.daemon")
torch.set_num_threads(1)
warmup.warm_up()
encoder.warm_up()

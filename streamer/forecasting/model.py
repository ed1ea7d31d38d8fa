"""A trained network with what it needs to serve, and its stored form: safetensors, with a versioned description."""

import functools
from typing import Self

import msgspec
import safetensors.torch
import torch
import xxhash
from safetensors import SafetensorError

from streamer.errors import StreamerError
from streamer.forecasting.network import Network
from streamer.forecasting.starter import id_of, starter_bytes
from streamer.settings.learning import NetworkSettings

VERSION = 1


class _Description(msgspec.Struct):
    version: int
    shape: dict[str, int | str]
    channels: dict[str, list[str]]
    trained_until: int | None


class Model:
    """Immutable: nothing may change `network` once it is here.

    `channels` maps each channel name that has weights of its own, in their order, to the channels that lead it.
    `trained_until` is the time of the last reading that it was fitted or tuned on.
    """

    def __init__(
        self, network: Network, channels: dict[str, list[str]] | None = None, trained_until: int | None = None
    ) -> None:
        self.network = network.cpu().eval().requires_grad_(False)
        self.shape = network.shape
        self.channels = channels or {}
        self.channel_index = {name: place for place, name in enumerate(self.channels, 1)}
        self.has_leaders = any(self.channels.values())
        self.trained_until = trained_until
        self._digest = _digest(self._tensors())
        self.id = id_of(self._digest)

    @staticmethod
    @functools.cache
    def starter() -> "Model":
        """The model that ships in the package, pretrained on synthetic series."""
        return Model.from_bytes(starter_bytes())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        try:
            tensors = safetensors.torch.load(data)
            if tensors.pop("digest").numpy().tobytes() != _digest(tensors):
                raise ValueError("its checksum does not match")
        except (SafetensorError, KeyError, ValueError, TypeError) as error:
            raise StreamerError(f"The model is damaged ({error}). Roll back to another, or train a new one.") from None
        described = msgspec.json.decode(tensors.pop("description").numpy().tobytes())
        if described["version"] != VERSION:
            raise StreamerError(f"The model has format {described['version']}, which is newer. Upgrade streamer.")
        description = msgspec.convert(described, _Description)
        with torch.random.fork_rng([]):
            network = Network(NetworkSettings.model_validate(description.shape), len(description.channels))
        network.load_state_dict(tensors)
        return cls(network, description.channels, description.trained_until)

    def to_bytes(self) -> bytes:
        return safetensors.torch.save({**self._tensors(), "digest": _as_tensor(self._digest)})

    def _tensors(self) -> dict[str, torch.Tensor]:
        description = _Description(VERSION, self.shape.model_dump(), self.channels, self.trained_until)
        weights = {name: tensor.clone() for name, tensor in self.network.state_dict().items()}
        return {**weights, "description": _as_tensor(msgspec.json.encode(description))}


def _as_tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _digest(tensors: dict[str, torch.Tensor]) -> bytes:
    digest = xxhash.xxh3_64()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode() + tensor.numpy().tobytes())
    return digest.digest()

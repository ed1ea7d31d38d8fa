"""The file of the model that ships in the package. Naming it needs no torch, which takes seconds to import."""

import functools
from importlib import resources

import safetensors.numpy


def starter_bytes() -> bytes:
    return resources.files(__package__).joinpath("starter.safetensors").read_bytes()


@functools.cache
def starter_id() -> str:
    return id_of(safetensors.numpy.load(starter_bytes())["digest"].tobytes())


def id_of(digest: bytes) -> str:
    return digest.hex()[:8]

"""How messages and files are read."""

from streamer.settings.section import Section


class InputSettings(Section):
    """How messages and files are read."""

"""The `--config` and `--set` flags."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click


def with_settings(flags: dict[str, str] | None = None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Pass a command its `settings`. `flags` maps the command's own parameters to the settings they override."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @click.option(
            "--config",
            type=click.Path(exists=True, dir_okay=False, path_type=Path),
            envvar="STREAMER_CONFIG",
            help="A YAML file of settings.",
        )
        @click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="Override one setting.")
        @functools.wraps(command)
        def configured(config: Path | None, assignments: tuple[str, ...], **arguments: Any) -> Any:
            from streamer.settings.loading import load_settings, parse_assignment

            overrides = dict(map(parse_assignment, assignments))
            for flag, key in (flags or {}).items():
                if (value := arguments.pop(flag)) not in (None, ()):
                    overrides[key] = value
            return command(settings=load_settings(config, overrides), **arguments)

        return configured

    return decorate

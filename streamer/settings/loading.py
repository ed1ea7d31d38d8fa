"""Defaults, then a YAML file, then the environment, then flags."""

import difflib
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

import yaml
from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo

from streamer.errors import StreamerError
from streamer.settings import Settings

_PREFIX = "STREAMER_"


class _Loader(yaml.BaseLoader):
    """Leaves every value as text for its setting to read. YAML's own guesses would make 5349 of a password 012345."""

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        mapping, keys = super().construct_mapping(node, deep), [key.value for key, _ in node.value]
        for at, (key, _) in enumerate(node.value):
            if key.value in keys[:at]:
                raise StreamerError(f"Line {key.start_mark.line + 1} of the settings repeats a key. Merge the two.")
        return mapping


def load_settings(file: Path | None = None, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Read all sources. `overrides` has dotted keys, such as `forecast.horizon`."""
    tree = _parse_yaml(file.read_bytes(), str(file)) if file else None
    if not isinstance(tree, dict | None):
        raise StreamerError(f"{file} must hold sections such as `kafka:`, each with its settings indented below.")
    sections = {name: section for name, section in (tree or {}).items() if section is not None}
    return build_settings({**dict(_from_environment()), **(overrides or {})}, sections)


def build_settings(values: Mapping[str, Any], tree: dict[str, Any] | None = None) -> Settings:
    """Validate `values`, which has dotted keys, laid over the nested `tree`."""
    tree = tree or {}
    for key, value in values.items():
        *parents, leaf = key.split(".")
        node = tree
        for parent in parents:
            if not isinstance(node.get(parent), dict):
                node[parent] = {}
            node = node[parent]
        node[leaf] = value
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        # Pydantic's own text quotes the value, which may be a secret.
        raise StreamerError("\n".join(map(_explain, error.errors()))) from None


def parse_assignment(assignment: str) -> tuple[str, Any]:
    key, equals, text = assignment.partition("=")
    if not equals:
        raise StreamerError("--set takes KEY=VALUE, such as --set forecast.horizon=12.")
    return key.strip(), _parse_value(key, text)


def setting_fields(model: type[BaseModel] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every setting's dotted key, with its definition."""
    for name, field in model.model_fields.items():
        optional = type(None) in get_args(field.annotation)
        kind = get_args(field.annotation)[0] if optional else field.annotation
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from setting_fields(kind, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", field


def _from_environment() -> Iterator[tuple[str, Any]]:
    misspelt = {_PREFIX + key.upper().replace(".", "_"): key for key, _ in setting_fields()}
    for name, text in os.environ.items():
        if name in misspelt:
            raise StreamerError(f"{name} is no setting. Write {_PREFIX}{misspelt[name].upper().replace('.', '__')}.")
        if name.startswith(_PREFIX) and "__" in name:
            parts = name.removeprefix(_PREFIX).split("__")
            # A channel's name keeps its case.
            own = 2 if name.upper().startswith(f"{_PREFIX}FORECAST__BOUNDS__") else None
            yield (
                ".".join(part if at == own else part.lower() for at, part in enumerate(parts)),
                _parse_value(name, text),
            )


def _parse_value(name: str, text: str) -> Any:
    verbatim = name.lower().endswith(("password", "secret", "token", "pattern"))
    return _parse_yaml(text, name) if text[:1] + text[-1:] in ("[]", "{}") and not verbatim else text


def _parse_yaml(text: bytes | str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        # The parser's own text quotes the line, which may hold a secret.
        mark = getattr(error, "problem_mark", None)
        where = f" at line {mark.line + 1}" if mark else ""
        raise StreamerError(f"{source} is not valid YAML{where}. Check its indentation and quotes.") from None


def _explain(error: Any) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] != "extra_forbidden":
        return f"Setting {key or 'values'}: {error['msg'].removeprefix('Value error, ').rstrip('.')}."
    # A missing space after a colon makes a key of the value too, which may be a secret.
    key = re.split(r"[^\w.-]", key)[0]
    known = [name for name, _ in setting_fields()] + list(Settings.model_fields)
    return f"Unknown setting {key}. The nearest is {difflib.get_close_matches(key, known, 1, 0)[0]}."

"""Rewrites the docs' tables of settings and metrics from the code: `python -m testbed.reference`."""

import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import SecretStr
from pydantic.fields import FieldInfo

from streamer.monitoring.metrics import LABELS, REGISTRY
from streamer.settings.loading import setting_fields

DOCS = Path(__file__).parents[1] / "docs"
_GENERATED = re.compile(r"(<!-- Made by `python -m testbed.reference` -->\n).*?(<!-- End -->)", re.DOTALL)
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def pages() -> dict[Path, str]:
    """Each page as it should be."""
    tables = {DOCS / "settings.md": _settings(), DOCS / "operations.md": _metrics()}
    return {page: _fill(page.read_text(), table) for page, table in tables.items()}


def _fill(page: str, table: str) -> str:
    return _GENERATED.sub(lambda match: f"{match[1]}\n{table}\n{match[2]}", page)


def _settings() -> str:
    sections = itertools.groupby(setting_fields(), lambda setting: setting[0].partition(".")[0])
    return "\n".join(
        f"## {section}\n\n"
        + _table(
            ("Setting", "Default", "Meaning"), ((f"`{key}`", _default(field), _meaning(field)) for key, field in fields)
        )
        for section, fields in sections
    )


def _default(field: FieldInfo) -> str:
    value = field.get_default(call_default_factory=True)
    if value in (None, (), {}):
        return ""
    if isinstance(value, SecretStr):
        value = value.get_secret_value()
    elif isinstance(value, tuple):
        value = ",".join(map(str, value))
    elif isinstance(value, bool):
        value = str(value).lower()
    elif "function _seconds" in repr((field.annotation, field.metadata)):
        whole = (f"{value // size:.0f}{unit}" for unit, size in _UNITS.items() if value % size == 0)
        value = next(whole, f"{value * 1000:g}ms")
    return f"`{value}`"


def _meaning(field: FieldInfo) -> str:
    text = " ".join((field.description or "").split())
    choices = [f"`{choice}`" for choice in _choices(field.annotation)]
    if not all(choice in text for choice in choices):
        text += f" One of {', '.join(choices)}."
    bounds = [getattr(rule, end) for end in ("ge", "le") for rule in field.metadata if hasattr(rule, end)]
    return f"{text} From {bounds[0]} to {bounds[1]}." if len(bounds) == 2 else text


def _choices(annotation: Any) -> Sequence[str]:
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [choice for part in get_args(annotation) for choice in _choices(part)]


def _metrics() -> str:
    families = {family.name + "_total" * (family.type == "counter"): family for family in REGISTRY.collect()}
    rows = (
        (f"`{name}`", families[name].type, ", ".join(labels), families[name].documentation)
        for name, labels in LABELS.items()
    )
    return _table(("Metric", "Type", "Labels", "Meaning"), rows)


def _table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in (headings, ["---"] * len(headings), *rows))
    return "".join(f"| {line} |\n" for line in lines)


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content)

"""One log for streamer and its libraries: structured, rate-limited and free of secrets."""

import logging
import re
import sys
from collections import Counter
from typing import Any

import structlog
from structlog.typing import EventDict

from streamer.monitoring.terminal import printable
from streamer.settings.monitoring import MonitoringSettings

_WINDOW_SECONDS = 60
_NOTES_A_WINDOW = 100
_WARNINGS_A_WINDOW = 5
_SECRET_KEY = re.compile(r"password|secret|authorization", re.IGNORECASE)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^\s/]*@")


def configure_logging(settings: MonitoringSettings) -> None:
    """Log to standard error. Keep an event's text constant and put what varies in fields: repeats go by the text."""
    terminal = sys.stderr.isatty()
    console = settings.log_format == "console" or (settings.log_format == "auto" and terminal)
    rendering: list[Any] = (
        [_escape, structlog.dev.ConsoleRenderer(colors=terminal, sort_keys=False, pad_event_to=36)]
        if console
        else [structlog.processors.JSONRenderer()]
    )
    handler = logging.StreamHandler()
    handler.addFilter(_RateLimit())
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            foreign_pre_chain=[structlog.stdlib.add_logger_name],
            processors=[
                structlog.stdlib.add_log_level,
                structlog.stdlib.ExtraAdder(["suppressed"]),
                structlog.stdlib.ProcessorFormatter.remove_processors_meta,
                structlog.processors.TimeStamper("%H:%M:%S" if console else "iso", utc=not console),
                # Plain tracebacks: the pretty ones print local variables, passwords among them.
                structlog.processors.format_exc_info,
                _redact,
                *rendering,
            ],
        )
    )
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    # Libraries' debug lines quote requests, and so credentials.
    logging.basicConfig(handlers=[handler], level=max(level, logging.WARNING), force=True)
    logging.captureWarnings(True)
    logger = logging.getLogger("streamer")
    logger.setLevel(level)
    structlog.configure(
        processors=[structlog.stdlib.filter_by_level, structlog.stdlib.ProcessorFormatter.wrap_for_formatter],
        logger_factory=lambda *_: logger,
        wrapper_class=structlog.stdlib.BoundLogger,
    )


class _RateLimit(logging.Filter):
    """Passes the first few lines of a kind each minute. The next to pass says how many were `suppressed`."""

    def __init__(self) -> None:
        super().__init__()
        self._window = 0
        self._seen: Counter[object] = Counter()
        self._suppressed: Counter[object] = Counter()

    def filter(self, record: logging.LogRecord) -> bool:
        if (window := int(record.created // _WINDOW_SECONDS)) != self._window:
            self._window = window
            self._seen.clear()
        kind = record.msg.get("event") if isinstance(record.msg, dict) else (record.pathname, record.lineno)
        self._seen[kind] += 1
        if self._seen[kind] > (_NOTES_A_WINDOW if record.levelno < logging.WARNING else _WARNINGS_A_WINDOW):
            self._suppressed[kind] += 1
            return False
        if kind in self._suppressed:
            record.suppressed = self._suppressed.pop(kind)
        return True


def _redact(_logger: Any, _level: str, event: EventDict) -> EventDict:
    for key, value in event.items():
        if _SECRET_KEY.search(key):
            event[key] = "***"
        elif "://" in (text := str(value)):
            event[key] = _URL_CREDENTIALS.sub("***@", text)
    return event


def _escape(_logger: Any, _level: str, event: EventDict) -> EventDict:
    for key, value in event.items():
        if isinstance(value, str):
            event[key] = "\n".join(map(printable, value.split("\n") if key == "exception" else [value]))
    return event

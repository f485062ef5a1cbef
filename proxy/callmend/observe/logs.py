"""The format of the server's log: a line of text, or a JSON object, for each record."""

import logging
import sys
from datetime import UTC, datetime

from callmend.observe.terminal import printable_json


class JsonFormatter(logging.Formatter):
    """A record may bring more members, as `extra={"fields": {…}}`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return printable_json(line)


def configure_logging(log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    if log_format == "json":
        handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=logging.WARNING, format="%(asctime)s %(levelname)-7s %(message)s", handlers=[handler])
    logging.getLogger("callmend").setLevel(logging.INFO)
    logging.captureWarnings(True)

"""The workers' log records and warnings, repeated on the driver."""

import logging
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

_REMEMBERED = 1000


class Notice(NamedTuple):
    text: str
    kind: int | type[Warning]  # a log level, or a warning's category
    file: str
    line: int


def forward_notices(logger: str, send: Callable[[Notice], None]) -> None:
    """On a worker: pass everything on. The driver's levels and filters decide what is shown."""

    class Forwarder(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            send(Notice(self.format(record), record.levelno, record.pathname, record.lineno))

    def show(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any, **__: Any) -> None:
        send(Notice(str(message), category, filename, lineno))

    log = logging.getLogger(logger)
    log.handlers, log.propagate = [Forwarder()], False
    log.setLevel(logging.DEBUG)
    warnings.simplefilter("always", append=True)
    warnings.showwarning = show


class Noticeboard:
    """On the driver: what several workers say alike is said once."""

    def __init__(self, logger: str) -> None:
        self._log = logging.getLogger(logger)
        self._times: dict[str, Counter[int]] = {}  # how often each rank has said each text
        self._registry: dict[Any, Any] = {}

    def post(self, rank: int, notice: Notice) -> None:
        if len(self._times) > _REMEMBERED:
            del self._times[next(iter(self._times))]
        times = self._times.setdefault(notice.text, Counter())
        said = max(times.values(), default=0)
        times[rank] += 1
        if times[rank] <= said:
            return
        if isinstance(notice.kind, int):
            self._log.log(notice.kind, "%s", notice.text)
        else:
            warnings.warn_explicit(notice.text, notice.kind, notice.file, notice.line, registry=self._registry)

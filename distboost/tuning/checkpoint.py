"""The fits that a search has finished. A resumed search takes the same steps again, and finds their results here."""

import json
import logging
import time
from contextlib import AbstractContextManager
from typing import Any

from distboost.checkpoint.lock import CheckpointLock
from distboost.checkpoint.series import CheckpointSeries
from distboost.errors import CheckpointError, ParameterError, counted
from distboost.storage import files
from distboost.tuning.fitting import Fit, Job

log = logging.getLogger("distboost")

VERSION = 1
_KIND = "distboost.search"
_SECONDS_BETWEEN_SAVES = 2.0


class FitStore(AbstractContextManager):
    """Without a path, it keeps them in memory only."""

    def __init__(self, path: files.AnyPath | None, resume: bool, overwrite: bool) -> None:
        if resume and overwrite:
            raise ParameterError("resume continues the saved search and overwrite replaces it: choose one.")
        if path is None and (resume or overwrite):
            raise ParameterError("resume and overwrite need save_name (--save-name), the file that keeps the search.")
        self._path, self._resume, self._overwrite = path, resume, overwrite
        self._lock = None if path is None else CheckpointLock(CheckpointSeries(path))
        self._fits: dict[str, Fit] = {}
        self._task: dict[str, Any] = {}
        self._is_saved, self._due = True, 0.0

    def __enter__(self) -> "FitStore":
        if self._path is not None and self._lock:
            files.check_writable(self._path)
            self._lock.acquire()
            try:
                if not self._overwrite and files.exists(self._path):
                    self._read(self._path)
            except BaseException:
                self._lock.release()
                raise
        return self

    def __exit__(self, *exception: object) -> None:
        if self._lock:
            try:
                self._save()
            finally:
                self._lock.release()

    def begin(self, task: dict[str, Any]) -> None:
        """`task` names, for people, all that the fits depend on besides their own parameters."""
        task = json.loads(json.dumps(task))
        if changed := [name for name in self._task if self._task[name] != task.get(name)]:
            raise CheckpointError(
                f"Cannot resume from {files.redacted(self._path or '')}: {' and '.join(changed)} changed. Undo that, "
                "start afresh with overwrite=True (--overwrite), or choose another save_name."
            )
        self._task = task

    def get(self, job: Job) -> Fit | None:
        return self._fits.get(_key(job))

    def add(self, job: Job, fit: Fit) -> None:
        if fit.is_whole:
            self._fits[_key(job)], self._is_saved = fit, False
            if time.monotonic() >= self._due:
                self._save()

    def _read(self, path: files.AnyPath) -> None:
        shown = files.redacted(path)
        if not self._resume:
            raise CheckpointError(
                f"{shown} exists already. Continue from it with resume=True (--resume), replace it with "
                "overwrite=True (--overwrite), or choose another save_name."
            )
        try:
            document = json.loads(files.read_bytes(path))
            if (version := document[_KIND]) != VERSION:
                raise CheckpointError(f"{shown} has version {version}, but this distboost resumes version {VERSION}.")
            self._task, self._fits = document["task"], {key: Fit(*fit) for key, fit in document["fits"].items()}
        except (ValueError, KeyError, TypeError):
            raise CheckpointError(f"Cannot resume from {shown}: it is damaged, or is not a saved search.") from None
        log.info("Resuming from %s, which has %s.", shown, counted(len(self._fits), "fit"))

    def _save(self) -> None:
        if self._path is None or self._lock is None or self._is_saved:
            return
        began, document = time.monotonic(), {_KIND: VERSION, "task": self._task, "fits": self._fits}
        try:
            files.write_atomically(self._path, json.dumps(document).encode(), check=self._lock.check)
            self._is_saved = True
        except OSError as error:  # the search itself is worth more than its copy
            log.warning("Cannot save the search to %s: %s.", files.redacted(self._path), error.strerror or error)
        self._due = time.monotonic() + max(_SECONDS_BETWEEN_SAVES, 20 * (time.monotonic() - began))


def _key(job: Job) -> str:
    return json.dumps([job.fold, job.params.stored()])

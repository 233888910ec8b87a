"""The models that are served, loaded again when their files change."""

from __future__ import annotations

import logging
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from ...serving.paths import find_symbol, prefix_of
from ..models import Model, version_of_model

log = logging.getLogger("subgraph_ext")


class Served(NamedTuple):
    name: str
    model: Model
    max_batch: int


class Repository:
    """`note` is told a model's name and how its loading ended."""

    def __init__(self, flags: Namespace, load: Any, note: Callable[[str, str], None]) -> None:
        self._flags, self._open, self._note = flags, load, note
        self._path = Path(flags.model)
        is_folder = self._path.is_dir() and not Path(f"{self._path}-symbol.json").is_file()
        self._only = None if is_folder else find_symbol(self._path)
        self.models: dict[str, Served] = {}
        self._tried: dict[str, Any] = {}  # each model's files, as they were when last loaded
        self._seen: dict[str, Any] = {}  # and when last looked at
        for name, path in self._paths().items():
            self._tried[name] = _version(path)
            self._load(name, path)
        if not self.models:
            raise FileNotFoundError(f"the folder {self._path} holds no NAME-symbol.json")

    def _paths(self) -> dict[str, Path]:
        if self._only:  # the path may name one epoch's params
            return {prefix_of(self._only): self._path}
        return {prefix_of(each): each for each in sorted(self._path.glob("[!.]*-symbol.json"))}

    def _load(self, name: str, path: Path) -> None:
        model = Model(self._open(path), self._flags.photographs)
        max_batch = self._flags.max_batch
        if max_batch > 1:
            batch = model.made_up_batch(3)
            if why := model.why_items_interact(batch) if batch else "it was saved without samples":
                log.warning("requests for '%s' are not joined, since %s", name, why)
                max_batch = 1
        if _version(path) != self._tried[name]:
            raise ValueError("its files changed as it loaded")
        # Requests in hand keep the model that they began with.
        self.models = {**self.models, name: Served(name, model, max_batch)}
        self._note(name, "ok")
        log.info("loaded '%s' from %s", name, path)

    def refresh(self) -> None:
        """Files must be the same at two looks in a row, so that a writer has likely finished."""
        for name, path in self._paths().items():
            before, self._seen[name] = self._seen.get(name), _version(path)
            if self._seen[name] != before or before == self._tried.get(name):
                continue
            self._tried[name] = before
            try:
                self._load(name, path)
            except Exception as error:
                self._note(name, "failed")
                kept = "; the one before goes on serving" if name in self.models else ""
                log.error("cannot load '%s'%s: %s", name, kept, error)


def _version(path: Path) -> Any:
    try:
        return version_of_model(path)
    except (OSError, ValueError) as error:
        return str(error)

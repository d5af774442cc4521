"""The embedding model. It is loaded by the first search, and never by an ordinary call."""

import logging
import os
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy
from django.conf import settings
from django.db import connection

from audit.chain import record
from audit.models import Kind
from reach_platform.intents import endpoint

logger = logging.getLogger(__name__)

_ENGLISH_ONLY = ("all-minilm", "all-mpnet", "-en-", "-en.", "multi-qa")
_LONGEST_TEXT = 2000
_BATCH = 32
PATIENCE = 15  # seconds that a search waits for the model, or for vectors, before it goes on without
_PAUSE_AFTER_FAILURE = 300


@dataclass(frozen=True)
class Embedder:
    name: str
    _embed: Callable[[list[str]], Any]
    batch: int = _BATCH

    def __call__(self, texts: Sequence[str]) -> Any:
        """One unit vector a text. Raises ModelError."""
        clean = [text[:_LONGEST_TEXT].encode(errors="replace").decode() or " " for text in texts]
        rows = [
            row for at in range(0, len(clean), self.batch) for row in self._embed(clean[at : at + self.batch])
        ]
        vectors = numpy.array(rows, dtype="float32")
        return vectors / numpy.maximum(numpy.linalg.norm(vectors, axis=1, keepdims=True), 1e-9)

    def share_read(self, text: str) -> float:
        """How much of the text is in a script that this model knows. One Chinese character counts as a short word."""
        if not any(mark in f"{self.name.lower()}." for mark in _ENGLISH_ONLY):
            return 1.0
        letters = [letter for letter in text if letter.isalpha()]
        latin = sum(letter < "\u0250" for letter in letters)
        return latin / max(latin + 3 * (len(letters) - latin), 1)


def _from_endpoint(texts: list[str]) -> Any:
    url, body = f"{settings.REACH_EMBEDDING_URL.rstrip('/')}/embeddings", {"input": texts}
    body |= {"model": settings.REACH_EMBEDDING_MODEL}  # type: ignore[dict-item]
    answer = endpoint.post(url, settings.REACH_EMBEDDING_KEY, body, purpose="embed", timeout=PATIENCE)
    try:
        rows = sorted(answer["data"], key=lambda row: row.get("index", 0))  # Gemini leaves out a 0
        vectors = numpy.array([row["embedding"] for row in rows], dtype="float32")
        if vectors.ndim == 2 and len(vectors) == len(texts) and numpy.isfinite(vectors).all():
            return vectors
    except (AttributeError, KeyError, TypeError, ValueError):
        pass
    raise endpoint.ModelError("did not answer with one vector for each text")


def _local(name: str) -> Callable[[list[str]], Any]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from loguru import logger as their_logger

    their_logger.disable("fastembed")
    folder = settings.REACH_HOME.root / Path(name).expanduser()
    if name.lower() not in (model["model"].lower() for model in TextEmbedding.list_supported_models()):
        file = "model.onnx" if (folder / "model.onnx").exists() else "onnx/model.onnx"
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), 0, model_file=file)
    cache = Path(os.environ.get("FASTEMBED_CACHE_PATH") or Path.home() / ".cache/reach/models")
    load = partial(TextEmbedding, name, cache_dir=str(cache), threads=2)
    if folder.is_dir():
        return load(specific_model_path=str(folder)).embed
    try:
        return load(local_files_only=True).embed
    except (ValueError, OSError):
        record(Kind.MODEL_REQUESTED, {"purpose": "download", "model": name}, actor="gateway")
        return load().embed


class _Loader:
    def __init__(self) -> None:
        self.embedder: Embedder | None = None
        self.fault = "it is still being downloaded"
        self._lock, self._thread, self._started = threading.Lock(), threading.Thread(), -float("inf")

    def get(self, patience: float) -> Embedder | None:
        with self._lock:
            due = time.monotonic() > self._started + _PAUSE_AFTER_FAILURE
            if self.embedder is None and due and not self._thread.is_alive():
                self._thread, self._started = (
                    threading.Thread(target=self._load, daemon=True),
                    time.monotonic(),
                )
                self._thread.start()
        self._thread.join(max(self._started + patience - time.monotonic(), 0))
        return self.embedder

    def _load(self) -> None:
        name = settings.REACH_EMBEDDING_MODEL
        try:
            if name.lower() == "none":
                self.fault = "REACH_EMBEDDING_MODEL is none"
            elif settings.REACH_EMBEDDING_URL:
                self.embedder = Embedder(name, _from_endpoint, settings.REACH_EMBEDDING_BATCH)
            else:
                self.embedder = Embedder(name, _local(name))
        except Exception as error:  # the hub, the tokenizer and the runtime each raise their own
            self.fault = f"{name} cannot be loaded ({type(error).__name__})"
            logger.warning("Search is lexical only: %s.", self.fault)
        finally:
            connection.close()


loader = _Loader()

"""Ranking texts against a request, by meaning and by the words they share."""

import logging
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import bm25s
import numpy
import Stemmer
from bm25s.stopwords import STOPWORDS_EN_PLUS

from reach_platform.intents.embedding import Embedder
from reach_platform.intents.endpoint import ModelError

logger = logging.getLogger(__name__)
logging.getLogger("bm25s").setLevel(logging.WARNING)

_UNSPACED = (
    "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # scripts that are read in pairs of characters
)
_RUN = re.compile(f"([{_UNSPACED}]+)|[^\\W\\d_{_UNSPACED}]+")
_JOINT = re.compile(r"[_.-]+|(?<=[a-z\d])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_STOPWORDS = frozenset(STOPWORDS_EN_PLUS)
_LEXICAL_WEIGHT = 0.8
_FEWEST_TEXTS = 100  # among a handful, no word would count as rare


def spaced(name: str) -> str:
    return _JOINT.sub(" ", name)


def _is_unspaced(text: str) -> bool:
    return bool(re.search(f"[{_UNSPACED}]", text))


def terms(text: str) -> list[str]:
    found, stem = [], Stemmer.Stemmer("english").stemWord
    for run in _RUN.finditer(spaced(unicodedata.normalize("NFKC", text)).casefold()):
        if run[1]:
            found += [run[0][at : at + 2] for at in range(max(len(run[0]) - 1, 1))]
        elif run[0] not in _STOPWORDS:
            found.append(stem(run[0]))
    return found


class Ranking:
    """`vectors` may be set later, as rows of one matrix with the first row of each text."""

    def __init__(self, texts: Sequence[str]) -> None:
        documents = [terms(text) or ["-"] for text in texts]
        self.size = len(documents)
        self._unspaced = numpy.array([*map(_is_unspaced, texts)])
        self.vectors: tuple[Any, Any] | None = None
        usual = max(sum(map(len, documents)) // max(self.size, 1), 1)
        documents += [["-"] * usual] * (_FEWEST_TEXTS - self.size)
        self._rarest = math.log(2 * len(documents) + 2)
        self._lexicon = bm25s.BM25(k1=1.2, b=0.4)  # a long list of parameters should cost little
        self._lexicon.index(documents, show_progress=False)

    def best(
        self, request: str, embedder: Embedder | None, *, limit: int, among: Any = None, strictness: float = 1
    ) -> list[int]:
        """Positions, best first. Empty where even the best is no better than chance would give."""
        among = numpy.arange(self.size) if among is None else numpy.array(among, dtype=int)
        if not len(among):
            return []
        words = list(dict.fromkeys(terms(request))) or ["+"]
        # Not scaled to the best match, so that a weak best stays weak.
        lexical = self._lexicon.get_scores(words)[among] / (math.sqrt(len(words)) * self._rarest)
        read, meaning = self._meaning(request, embedder)
        scores = _LEXICAL_WEIGHT * lexical + (read * meaning[among] if read else 0)

        # The best of many unrelated texts scores higher than the best of a few.
        crowd = math.log(1 + min(len(among), 1000))
        by_words = _LEXICAL_WEIGHT * crowd * (0.042 if _is_unspaced(request) else 0.025)
        # Texts in another script share no words with the request, so less is expected of them.
        same_script = numpy.mean(self._unspaced[among] == _is_unspaced(request))
        by_meaning = 0.14 + 0.04 * crowd + 0.6 * by_words * same_script
        threshold = strictness * (read * by_meaning + (1 - read) * by_words)
        order = numpy.argsort(-scores, kind="stable")[:limit]
        if strictness and scores[order[0]] < threshold:
            return []
        return [int(among[at]) for at in order if not strictness or scores[at] > threshold / 2]

    def _meaning(self, request: str, embedder: Embedder | None) -> tuple[float, Any]:
        read = embedder.share_read(request) if embedder else 0
        if embedder is None or self.vectors is None or read < 0.25:
            return 0, None
        rows, starts = self.vectors
        try:
            return read, numpy.maximum.reduceat(rows @ embedder([request])[0], starts)
        except (ModelError, ValueError) as error:
            logger.warning("This search is lexical only: the embedding model %s.", error)
            return 0, None

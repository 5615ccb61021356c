"""Exact, substring and fuzzy search of item titles."""

from __future__ import annotations

import copy
import difflib
import heapq
import re
import unicodedata
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from cofi_rs.data.columns import Array
from cofi_rs.data.ids import UNKNOWN, Ids

_ACCENTS = re.compile("[\u0300-\u036f'\u2019]")
# Letters that Unicode does not decompose into a base letter and an accent.
_TRANSLITERATIONS = str.maketrans(
    {"ł": "l", "ø": "o", "đ": "d", "ð": "d", "ħ": "h", "\u0131": "i", "ŧ": "t"}
    | {"æ": "ae", "œ": "oe", "þ": "th"}
)
_YEAR = re.compile(r"\(\d{4}\)$")
# Catalogs store "The Matrix (1999)" as "Matrix, The (1999)".
_TRAILING_ARTICLE = re.compile(r"^([^(]+), (The|An?|Les?|La|L'|Il|El|Der|Die|Das)(?= \(|$)")
_MAX_ARTICLE_LENGTH = 3
# For UTF-8 text. It keeps "\n", which separates titles, and "(", which ends a main title.
_ASCII_FOLDING = bytes(
    ord(chr(byte).lower()) if chr(byte).isalnum() or chr(byte) in "\n(" else ord(" ")
    for byte in range(128)
) + bytes(range(128, 256))
_PARENTHESES_TO_END = re.compile(r"\(.*")
_FUZZY_CANDIDATE_COUNT = 100
_MAX_FUZZY_LENGTH = 200
_MIN_FUZZY_RATIO = 0.6


class _CharacterFolding(dict[int, str]):
    """A `str.translate` table that folds each character on first use."""

    def __missing__(self, code_point: int) -> str:
        decomposed = unicodedata.normalize("NFKD", chr(code_point)).casefold()
        letters = _ACCENTS.sub("", decomposed).translate(_TRANSLITERATIONS)
        self[code_point] = "".join(c if c.isalnum() or c == "(" else " " for c in letters)
        return self[code_point]


def _fold_texts(texts: Iterable[str]) -> bytes:
    """Return a UTF-8 line for each text: case-folded words, without accents and apostrophes."""
    folding = _CharacterFolding()
    lines = [t if t.isascii() and t.isprintable() else t.translate(folding) for t in texts]
    return "\n".join([*lines, ""]).encode().translate(_ASCII_FOLDING, b"'")


def _split_words(text: str) -> list[str]:
    return _fold_texts([text]).decode().replace("(", " ").split()


def _normalize_title(text: str) -> str:
    return "".join(_split_words(text))


def _list_title_variants(title: str) -> set[str]:
    """Return the normalized title in full, without its year, and without any parenthesis."""
    titles = {title, _TRAILING_ARTICLE.sub(r"\2 \1", title)}
    forms = {
        form
        for variant in titles
        for form in (variant, _YEAR.sub("", variant), variant.partition(" (")[0])
    }
    return set(map(_normalize_title, forms)) - {""}


def _encode_bigrams(text: bytes) -> Array:
    """Return a code for each pair of adjacent bytes."""
    codes = np.frombuffer(text, np.uint8).astype(np.uint16)
    return codes[:-1] << 8 | codes[1:]


class TitleIndex:
    """A search index returning item indices, most popular first. Untitled items match by id.

    All titles are folded as one string. A query scans them with a cheap test, and examines only
    the few that pass, so that building the index costs about as much as a few queries.
    """

    def __init__(self, items: Ids, titles: Mapping[str, str], counts: Array) -> None:
        """`titles` is keyed by id as text."""
        self._items, self._counts = items, counts
        self._labels = [titles.get(key) or key for key in map(str, items.values.tolist())]
        folded = _fold_texts(self._labels)
        self._search_keys = folded.replace(b"(", b" ").decode().split("\n")[:-1]
        main_titles = _PARENTHESES_TO_END.sub("", folded.replace(b" ", b"").decode())
        self._main_titles = main_titles.split("\n")[:-1]
        self._main_title_lengths = set(map(len, self._main_titles))
        self._main_title_text = f"\n{main_titles}".encode()

    def with_counts(self, counts: Array) -> TitleIndex:
        """Return an index of the same titles that orders matches by `counts`."""
        index = copy.copy(self)
        index._counts = counts
        return index

    def find_by_title(self, text: str) -> list[int]:
        """Match `text` ignoring case, accents, spaces, parentheses and a trailing article."""
        name = _normalize_title(text)
        # Each variant of a title starts with its main title, possibly with the article moved.
        main_titles = {
            name[article_length:length] + name[:article_length]
            for length in self._main_title_lengths
            for article_length in range(_MAX_ARTICLE_LENGTH + 1)
        }
        candidates = [i for i, title in enumerate(self._main_titles) if title in main_titles]
        list_variants = cache(_list_title_variants)
        return self._sort_by_count(
            [i for i in candidates if name in list_variants(self._labels[i])]
        )

    def find_matches(self, text: str, n: int) -> list[int]:
        """Return up to `n` items: an id match, exact titles, then titles containing every word.

        If there are none, return the closest spellings.
        """
        matches = [
            self._items.find_one(text),
            *self.find_by_title(text)[:n],
            *self._find_containing_words(text, n),
        ]
        matches = [index for index in dict.fromkeys(matches) if index != UNKNOWN]
        return matches[:n] or self._find_close_matches(text, n)

    def _find_close_matches(self, text: str, n: int) -> list[int]:
        """Return up to `n` items whose titles have the highest character similarity to `text`."""
        name = _normalize_title(text[:_MAX_FUZZY_LENGTH])
        matcher = difflib.SequenceMatcher(b=name)
        ratios: dict[int, float] = {}
        for index in self._sort_by_count(self._find_sharing_bigrams(name)):
            for variant in _list_title_variants(self._labels[index][:_MAX_FUZZY_LENGTH]):
                matcher.set_seq1(variant)
                if matcher.quick_ratio() >= _MIN_FUZZY_RATIO:
                    ratios[index] = max(matcher.ratio(), ratios.get(index, 0.0))
        matches = [index for index, ratio in ratios.items() if ratio >= _MIN_FUZZY_RATIO]
        return heapq.nlargest(n, matches, key=ratios.__getitem__)

    def _find_sharing_bigrams(self, name: str) -> list[int]:
        """Return the items whose main titles have the highest Dice coefficient with `name`."""
        if not (name and self._labels):
            return []
        name_bigrams = _encode_bigrams(f"\n{name}\n".encode())
        is_in_name = np.zeros(2**16, bool)
        is_in_name[name_bigrams] = True
        line_starts = np.flatnonzero(np.frombuffer(self._main_title_text, np.uint8) == ord("\n"))
        is_shared = is_in_name.take(_encode_bigrams(self._main_title_text))
        shared_counts = np.add.reduceat(is_shared, line_starts[:-1], dtype=np.int32)
        scores = shared_counts / (np.diff(line_starts) + len(name_bigrams))
        count = min(_FUZZY_CANDIDATE_COUNT, len(scores))
        return list(np.sort(np.argpartition(-scores, count - 1)[:count]).tolist())

    def _find_containing_words(self, text: str, n: int) -> list[int]:
        keys, words = self._search_keys, sorted(set(_split_words(text)), key=len, reverse=True)
        if not words:
            return [] if text.strip() else self._sort_by_count(np.arange(len(keys)))[:n]
        matches = [index for index, key in enumerate(keys) if words[0] in key]
        for word in words[1:]:
            matches = [index for index in matches if word in keys[index]]
        prefixes = [f" {word}" for word in words]
        # The sort is stable, so equally good matches stay in order of popularity.
        return heapq.nsmallest(
            n,
            self._sort_by_count(matches),
            key=lambda index: not all(map(f" {keys[index]}".__contains__, prefixes)),
        )

    def _sort_by_count(self, indices: list[int] | Array) -> list[int]:
        array = np.array(indices, np.intp)
        order = np.argsort(-self._counts[array].astype(np.int64), kind="stable")
        return list(array[order].tolist())

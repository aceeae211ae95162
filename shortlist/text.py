"""The words of a text, in any language."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

MAX_WORDS, MAX_CHARACTERS = 48, 2000  # that are read of one item, and of one of its texts

# All but spaces, punctuation and symbols. `\\w` would cut a Hindi word at each vowel sign.
_RUN = re.compile(
    r"[^\s\x00-/:-@\[-`{-\xbf\xd7\u060c\u061f\u0964\u2000-\u2bff\u3000-\u3004\u3008-\u3020\u30fb\U0001f000-\U0001faff]+"
)
# Thai, Lao, Burmese, Khmer, Japanese and Chinese put no spaces between words.
_UNSPACED = re.compile(r"([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]+)")


def words_in(texts: Iterable[str | None]) -> list[str]:
    """The distinct ones, in lower case and in order. Text without spaces gives each pair of neighbouring characters."""
    joined = " ".join(text[:MAX_CHARACTERS] for text in texts if text)
    return list(dict.fromkeys(_words(unicodedata.normalize("NFKC", joined).casefold())))


def _words(text: str) -> Iterator[str]:
    for run in _RUN.findall(text):
        for at, part in enumerate(_UNSPACED.split(run)):
            if at % 2:
                yield from (part[start : start + 2] for start in range(max(len(part) - 1, 1)))
            elif len(part) > 1 and not part.isdigit():  # a number in a title is often just the id
                yield part

"""A sentence encoder on ONNX Runtime, which turns an item's texts into a vector. It needs the `encoder` extra."""

import shutil
import zlib
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from shortlist.config.inputs import AttributesConfig
from shortlist.errors import InputError
from shortlist.progress import track

MODEL, TOKENIZER = "model.onnx", "tokenizer.json"
# Where a model's files may lie, best first. Eight-bit weights find neighbours as well, and sooner.
PLACES = {
    MODEL: ("onnx/model_quantized.onnx", "model_quantized.onnx", "onnx/model.onnx", MODEL),
    TOKENIZER: (TOKENIZER,),
}
MOST_TOKENS, TEXTS_AT_ONCE = 128, 32
NO_EXTRA = "`items.encoder` needs ONNX Runtime. Install Shortlist with its [encoder] extra."


def vector_column(settings: AttributesConfig) -> str:
    """It has the encoder's name in it, so that the journal's vectors from another encoder are never taken for it."""
    return f"vector_{zlib.crc32(str(settings.encoder).encode()):08x}"


def text_of(row: Mapping[str, Any], columns: Iterable[str]) -> str:
    return ". ".join(row[column] for column in columns if isinstance(row.get(column), str))


def copy_encoder(name: str, workspace: Path, target: Path) -> None:
    """From a folder, or else from Hugging Face. A release keeps the copy, so that serving downloads nothing."""
    target.mkdir(exist_ok=True)
    folder = workspace / Path(name).expanduser()
    for file, places in PLACES.items():
        found = (folder / place if folder.is_dir() else _download(name, place) for place in places)
        if not (source := next((path for path in found if path and path.is_file()), None)):
            raise InputError(f"`items.encoder`: {name!r} has no {places[-1]}. Name a model that was exported to ONNX.")
        shutil.copyfile(source, target / file)


def _download(name: str, place: str) -> Path | None:
    try:
        from huggingface_hub import errors, hf_hub_download
    except ImportError:
        raise InputError(NO_EXTRA) from None
    try:
        return Path(hf_hub_download(name, place))
    except errors.RemoteEntryNotFoundError:
        return None
    except (OSError, ValueError) as error:
        cause = str(error).partition("\n")[0][:200]
        raise InputError(
            f"`items.encoder`: {name!r} is no folder, and Hugging Face does not give it ({cause}). Correct it."
        ) from None


class Encoder:
    def __init__(self, folder: Path) -> None:
        try:
            from onnxruntime import InferenceSession
            from tokenizers import Padding, Tokenizer, Truncation
        except ImportError:
            raise InputError(NO_EXTRA) from None
        try:
            tokenizer = Tokenizer.from_file(str(folder / TOKENIZER))
            self._session = InferenceSession(folder / MODEL)
        except Exception as error:  # both libraries raise errors of their own, with no common base
            raise InputError(f"`items.encoder` cannot be loaded: {str(error)[:200]}. Name another model.") from None
        tokenizer.truncation, tokenizer.padding = Truncation(MOST_TOKENS), Padding()
        self._tokenizer = tokenizer.compile()

    def encode(self, text: str) -> list[float] | None:
        return self._encode([text])[0] if text else None

    def encode_many(self, texts: Sequence[str]) -> list[list[float] | None]:
        distinct = sorted(set(texts) - {""}, key=lambda text: (len(text), text))  # so that little is padding
        vectors: dict[str, list[float]] = {}
        for start in track(range(0, len(distinct), TEXTS_AT_ONCE), "Encoding texts"):
            vectors.update(zip(some := distinct[start : start + TEXTS_AT_ONCE], self._encode(some), strict=True))
        return list(map(vectors.get, texts))

    def _encode(self, texts: list[str]) -> list[list[float]]:
        """The mean of each text's token vectors, at unit length."""
        encoded = self._tokenizer.encode_batch(texts)
        fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
        inputs = {name: np.array([getattr(one, field) for one in encoded], np.int64) for name, field in fields.items()}
        tokens = self._session.run(None, {one.name: inputs[one.name] for one in self._session.get_inputs()})[0]
        sums = (tokens * inputs["attention_mask"][..., None]).sum(axis=1) if tokens.ndim == 3 else tokens
        return list((sums / np.linalg.norm(sums, axis=1, keepdims=True)).astype(np.float32).tolist())


load_encoder = lru_cache(maxsize=2)(Encoder)

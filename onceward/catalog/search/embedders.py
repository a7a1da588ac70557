"""Turns text into vectors, with a hosted or a local model."""

import os
import threading
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from onceward.base.errors import ConfigurationError, OncewardError
from onceward.base.extras import import_extra
from onceward.base.redaction import keep_configured, keep_secrets_in

if TYPE_CHECKING:
    import httpx


_BATCH = 96
_DOCUMENTS_TIMEOUT = 60.0


DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_MAX_TOKENS = 256


class EmbeddingError(OncewardError):
    """An embedder could not be loaded, could not be reached, or gave something other than vectors."""


@runtime_checkable
class Embedder(Protocol):
    """Turns text into vectors, which need not be of unit length. It is called from many threads."""

    @property
    def name(self) -> str:
        """Vectors stored under one name are never compared with those of another."""

    def embed_documents(self, texts: Sequence[str]) -> Sequence[Sequence[float]]: ...

    def embed_query(self, text: str) -> Sequence[float]: ...


class HostedEmbedder:
    """Calls an embeddings API: by default with OPENAI_BASE_URL and OPENAI_API_KEY, which no `base_url` is sent."""

    def __init__(
        self, model: str, base_url: str | None = None, api_key: str | None = None, *, query_timeout: float = 5.0
    ) -> None:
        self.name = f"openai:{model}"
        self._model = model
        self._base_url = base_url
        self._api_key = api_key
        self._query_timeout = query_timeout
        keep_configured(api_key)
        keep_secrets_in(base_url or "")

    def embed_documents(self, texts: Sequence[str]) -> list[list[float]]:
        batches = (texts[at : at + _BATCH] for at in range(0, len(texts), _BATCH))
        return [vector for batch in batches for vector in self._embed(batch, _DOCUMENTS_TIMEOUT)]

    def embed_query(self, text: str) -> list[float]:
        return self._embed([text], self._query_timeout)[0]

    @cached_property
    def _client(self) -> "httpx.Client":
        import httpx

        return httpx.Client()

    def _embed(self, texts: Sequence[str], timeout: float) -> list[list[float]]:
        import httpx

        base_url = self._base_url or os.environ.get("OPENAI_BASE_URL", "").strip()
        key = (self._api_key or ("" if self._base_url else os.environ.get("OPENAI_API_KEY", ""))).strip()
        if not (base_url or key):
            raise EmbeddingError(f"The embedder {self.name} has no key. Set OPENAI_API_KEY, or api_key=.")
        # Neither an exception's text nor a reply's body is quoted: both can hold the key.
        try:
            response = self._client.post(
                f"{(base_url or 'https://api.openai.com/v1').rstrip('/')}/embeddings",
                json={"model": self._model, "input": list(texts), "encoding_format": "float"},
                headers={"Authorization": f"Bearer {key}"} if key else {},
                timeout=timeout,
            )
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise EmbeddingError(
                f"The embedder {self.name} cannot be reached ({type(error).__name__}). Check its URL and key."
            ) from None
        if not response.is_success:
            remedy = {401: "Check its key.", 403: "Check its key.", 429: "Try again later."}.get(
                response.status_code, "Try again later." if response.is_server_error else "Check its URL and model."
            )
            raise EmbeddingError(f"The embedder {self.name} answered HTTP {response.status_code}. {remedy}")
        try:
            rows = {row.get("index", at): row["embedding"] for at, row in enumerate(response.json()["data"])}
            return [[float(number) for number in rows[at]] for at in range(len(texts))]
        except (ValueError, LookupError, TypeError, AttributeError):
            raise EmbeddingError(
                f"The embedder {self.name} did not answer with a vector for each text. Check its URL and model."
            ) from None


class LocalEmbedder:
    """A mean-pooled sentence model, by its name on Hugging Face or its folder. Its ONNX file is loaded on first use."""

    def __init__(
        self, model: str | os.PathLike[str] = DEFAULT_MODEL, *, query_prefix: str = "", document_prefix: str = ""
    ) -> None:
        self._model = os.fspath(model)
        self.name = f"local:{self._model}" + (f"|{document_prefix}" if document_prefix else "")
        self._query_prefix = query_prefix
        self._document_prefix = document_prefix
        self._lock = threading.Lock()
        self._loaded: tuple[Any, Any] | None = None

    def embed_documents(self, texts: Sequence[str]) -> list[list[float]]:
        # One at a time: a quantized model scales by the whole batch, so a vector would depend on its neighbours.
        return [self._embed(self._document_prefix + text) for text in texts]

    def embed_query(self, text: str) -> list[float]:
        return self._embed(self._query_prefix + text)

    def _embed(self, text: str) -> list[float]:
        with self._lock:
            tokenizer, session = self._loaded = self._loaded or self._load()
        numpy = load_numpy()
        ids = numpy.array([tokenizer.encode(text).ids], dtype=numpy.int64)
        inputs = {"input_ids": ids, "attention_mask": numpy.ones_like(ids), "token_type_ids": numpy.zeros_like(ids)}
        output = session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})[0][0]
        return list((output.mean(axis=0) if output.ndim == 2 else output).tolist())

    def _load(self) -> tuple[Any, Any]:
        try:
            import onnxruntime
            import tokenizers

            vocabulary, weights = self._find(["tokenizer.json"]), self._find(_WEIGHTS)
        except ImportError as error:
            raise EmbeddingError(
                f"A local embedder needs {error.name}, which is not installed. Run: pip install 'onceward[embed]'"
            ) from error
        options = onnxruntime.SessionOptions()
        # Texts are short and searches already run side by side, so more threads would only spin.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        try:
            tokenizer = tokenizers.Tokenizer.from_file(vocabulary)
            tokenizer.padding = None
            tokenizer.truncation = tokenizers.Truncation(_MAX_TOKENS)
            session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])
            return tokenizer.compile(), session
        except Exception as error:
            raise EmbeddingError(f"The embedding model {self._model!r} cannot be loaded: {error}") from error

    def _find(self, names: Sequence[str]) -> str:
        folder = Path(self._model).expanduser()
        if folder.is_dir() or self._model.startswith(("/", ".", "~")):
            for name in names:
                if (folder / name).is_file():
                    return str(folder / name)
            raise EmbeddingError(f"{self._model!r} is not a folder that holds {' or '.join(names)}.")
        import huggingface_hub

        failure = None
        # What is already downloaded comes first, so that a start needs no network.
        for offline in (True, False):
            for name in names:
                try:
                    return str(huggingface_hub.hf_hub_download(self._model, name, local_files_only=offline))
                except Exception as error:
                    failure = error
        raise EmbeddingError(
            f"{names[0]} of the embedding model {self._model!r} cannot be downloaded from Hugging Face. "
            "Check the name and the network, or give a folder that holds the model."
        ) from failure


def load_numpy() -> Any:
    """Import numpy, which only search with an embedder needs."""
    return import_extra("numpy", "embed", "Search with an embedder")


def embedder_of(embedder: Embedder | str | None) -> Embedder | None:
    """Resolve None, "local", "local:MODEL", "openai:MODEL" or an embedder. Nothing is loaded or contacted yet."""
    if embedder is None or isinstance(embedder, Embedder):
        return embedder
    match embedder.partition(":") if isinstance(embedder, str) else None:
        case ("local", "", ""):
            return LocalEmbedder()
        case ("local", _, model) if model:
            return LocalEmbedder(model)
        case ("openai", _, model) if model:
            return HostedEmbedder(model)
    raise ConfigurationError(
        f"{embedder!r} is not an embedder. Give None, 'local', 'local:MODEL', 'openai:MODEL', "
        "or an object with name, embed_documents and embed_query."
    )

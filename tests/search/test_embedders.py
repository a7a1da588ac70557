import os
import sys

import pytest
from flask import Flask, request

from onceward import ConfigurationError
from onceward.catalog.search import EmbeddingError, HostedEmbedder, Index, LocalEmbedder, embedder_of
from tests.support.loopback import HOST, free_port, serve


@pytest.fixture
def endpoint(embedder):
    app = Flask(__name__)
    app.keys, app.answer = [], None

    @app.post("/v1/embeddings")
    def embeddings():
        app.keys.append(request.headers.get("Authorization"))
        vectors = embedder.embed_documents(request.json["input"])
        return app.answer or {"data": [{"index": at, "embedding": each} for at, each in enumerate(vectors)][::-1]}

    with serve(app) as url:
        app.url = f"{url}/v1"
        yield app


def test_a_hosted_embedder_is_set_up_by_name_and_settings(endpoint, entries, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    assert Index(entries, embedder_of("openai:small")).search("umbrella")[0].name == "get_forecast"
    assert endpoint.keys == ["Bearer sk-secret"] * 2


def test_the_key_for_openai_is_not_sent_to_another_host(endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    HostedEmbedder("small", endpoint.url).embed_query("rain")
    assert endpoint.keys == [None]


def test_many_texts_go_in_batches_and_keep_their_order(endpoint, embedder):
    texts = ["rain", "bill", "email"] * 50
    assert HostedEmbedder("small", endpoint.url).embed_documents(texts) == embedder.embed_documents(texts)
    assert len(endpoint.keys) == 2


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (("Bad key sk-secret", 401), "HTTP 401. Check its key"),
        (("sk-secret", 503), "HTTP 503. Try again"),
        ("<html>sk-secret", "a vector for each text"),
        ({"data": []}, "a vector for each text"),
        ({"data": [{"embedding": ["sk-secret"]}]}, "a vector for each text"),
    ],
)
def test_a_bad_answer_is_explained_without_the_key(endpoint, answer, message):
    endpoint.answer = answer
    with pytest.raises(EmbeddingError, match=message) as caught:
        HostedEmbedder("small", endpoint.url, "sk-secret").embed_query("rain")
    assert "sk-secret" not in str(caught.value)


def test_an_endpoint_that_is_down_is_explained():
    with pytest.raises(EmbeddingError, match="cannot be reached"):
        HostedEmbedder("small", f"http://{HOST}:{free_port()}").embed_query("rain")


@pytest.mark.parametrize("name", ["", "locale", "openai", "openai:", 3])
def test_an_unknown_embedder_is_refused(name):
    with pytest.raises(ConfigurationError, match="not an embedder"):
        embedder_of(name)


def test_an_embedder_or_none_stands_for_itself(embedder):
    assert embedder_of(embedder) is embedder
    assert embedder_of(None) is None


def test_a_local_embedder_names_the_missing_extra_on_first_use(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    embedder = embedder_of("local")
    with pytest.raises(EmbeddingError, match=r"onceward\[embed\]"):
        embedder.embed_query("rain")


def test_a_folder_without_a_model_is_explained(tmp_path):
    pytest.importorskip("tokenizers")
    with pytest.raises(EmbeddingError, match=r"holds tokenizer\.json"):
        LocalEmbedder(tmp_path).embed_query("rain")


@pytest.mark.skipif(not os.environ.get("ONCEWARD_TEST_EMBED"), reason="ONCEWARD_TEST_EMBED=1 downloads the model")
def test_the_real_model_finds_by_meaning(entries):
    index = Index(entries, LocalEmbedder())
    assert index.search("will it rain?")[0].name == "get_forecast"
    assert index.search("雨 \ud800" * 1000)[0].weak

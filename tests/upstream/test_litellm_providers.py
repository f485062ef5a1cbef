"""Which provider a model's name may lead to. Nothing is sent."""

import pytest

from callmend.wire.errors import ApiError


@pytest.fixture
def target(monkeypatch):
    from callmend.upstream.litellm.providers import Providers  # takes seconds, so not while tests are collected

    for provider in ("GROQ", "OLLAMA", "OPENAI"):
        monkeypatch.delenv(f"{provider}_API_KEY", raising=False)
        monkeypatch.delenv(f"{provider}_API_BASE", raising=False)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "set")
    return lambda pattern, key, model: Providers([pattern], None, key).target(model, "the client's")


@pytest.mark.parametrize(
    ("pattern", "key", "model"),
    [
        ("groq/*", "own", "groq/llama-3.3-70b-versatile"),
        ("bedrock/*", None, "bedrock/converse/arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/a"),
        ("vertex_ai/*", None, "vertex_ai/claude-sonnet-4-5@20250929"),
        ("cohere/*", None, "cohere/command-r"),
        ("*", None, "anthropic/claude-sonnet-4-5"),
        ("claude-*", None, "claude-sonnet-4-5"),
    ],
)
def test_a_provider_that_is_named_or_has_its_key_set(target, pattern, key, model):
    assert target(pattern, key, model) == {"model": model, "api_base": None, "api_key": key}


@pytest.mark.parametrize(
    ("pattern", "key", "model"),
    [
        ("*", None, "ollama/llama3"),
        ("*", None, "groq/llama-3.3-70b-versatile"),
        ("*", None, "gpt-4o"),
        ("*", None, "nobody-knows-it"),
        ("*", "own", "anthropic/claude-sonnet-4-5"),
        ("*/claude-*", "own", "groq/claude-x"),
        ("groq/*", None, "anthropic/claude-sonnet-4-5"),
        ("bedrock/*", None, "bedrock/arn:aws:bedrock:example.test/:1:model/a"),
    ],
)
def test_any_other_is_refused(target, pattern, key, model):
    with pytest.raises(ApiError) as refused:
        target(pattern, key, model)
    assert refused.value.status == 404

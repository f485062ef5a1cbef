import pytest
from pydantic_ai import Agent
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.anthropic import AnthropicProvider
from pydantic_ai.providers.openai import OpenAIProvider

AS_A_REASONING_MODEL = {"openai_send_reasoning_ids": True}
MODELS = {
    "chat": lambda url: OpenAIChatModel("scripted", provider=OpenAIProvider(f"{url}/v1", "test-key")),
    "responses": lambda url: OpenAIResponsesModel(
        "scripted", provider=OpenAIProvider(f"{url}/v1", "test-key"), settings=AS_A_REASONING_MODEL
    ),
    "messages": lambda url: AnthropicModel("scripted", provider=AnthropicProvider(base_url=url, api_key="test-key")),
}


async def drain(_, events):
    async for _ in events:
        pass


@pytest.mark.parametrize("api", MODELS)
async def test_an_agent(hotel, stream, api):
    history, answers = [], []
    async with Agent(MODELS[api](hotel.url), tools=[hotel.book], retries=0) as agent:
        for question in hotel.questions:
            result = await agent.run(question, message_history=history, event_stream_handler=drain if stream else None)
            history = result.all_messages()
            answers.append(result.output)
    hotel.check(answers)
    assert all(bool(request.json.get("stream")) == stream for request in hotel.model.requests)

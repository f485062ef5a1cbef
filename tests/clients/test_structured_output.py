"""Each client's own way to get a typed answer, with its own retries off, through output that it could not use."""

import json

import openai
import pydantic
import pydantic_ai
import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, Runner
from langchain_openai import ChatOpenAI
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from tests.clients.test_agents import OFFLINE
from tests.clients.test_pydantic_ai import MODELS
from tests.support.native import user
from tests.support.proxy import Proxy
from tests.support.replies import Says, calls

QUESTION = "Room 12, for 2 nights."
GOOD = '{"room": "12", "nights": 2}'
FAULTS = {
    "fenced": [f"```json\n{GOOD}\n```"],
    "mistyped": ['{"room": 12, "nights": "2"}'],
    "incomplete": ['{"nights": 2}', GOOD],
}


class Stay(pydantic.BaseModel):
    room: str
    nights: int


STAY = Stay(room="12", nights=2)


def written(text):
    """As the arguments of the tool, where the client asks for its output through one."""

    def reply(received):
        tools = received.json.get("tools")
        return calls(tools[0].get("function", tools[0])["name"], text) if tools else Says(text)

    return reply


@pytest.fixture(params=FAULTS)
def url(request, proxy, model):
    texts = FAULTS[request.param]
    with pytest.raises(pydantic.ValidationError):
        Stay.model_validate_json(texts[0])
    model.play(*map(written, texts))
    yield proxy.url
    assert len(model.requests) == len(texts)


def client_for(url, kind=openai.OpenAI):
    return kind(base_url=f"{url}/v1", api_key="test-key", max_retries=0)


def test_openai_chat_parse(url):
    with client_for(url) as client:
        completion = client.chat.completions.parse(model="scripted", messages=[user(QUESTION)], response_format=Stay)
    assert completion.choices[0].message.parsed == STAY


def test_openai_responses_parse(url):
    with client_for(url) as client:
        assert client.responses.parse(model="scripted", input=QUESTION, text_format=Stay).output_parsed == STAY


@pytest.mark.parametrize("mode", ["TOOLS", "JSON_SCHEMA"])
def test_instructor(url, mode):
    instructor = pytest.importorskip("instructor", reason="instructor is not installed; `make test` installs it")
    with client_for(url) as client:
        patched = instructor.from_openai(client, mode=instructor.Mode[mode])
        stay = patched.create(model="scripted", messages=[user(QUESTION)], response_model=Stay, max_retries=0)
    assert stay.model_dump() == json.loads(GOOD)


@pytest.mark.parametrize("use_responses_api", [False, True], ids=["chat", "responses"])
@pytest.mark.parametrize("method", ["json_schema", "function_calling"])
def test_langchain(url, method, use_responses_api):
    chat = ChatOpenAI(model="scripted", base_url=f"{url}/v1", api_key="test-key", use_responses_api=use_responses_api)
    assert chat.with_structured_output(Stay, method=method).invoke(QUESTION) == STAY


@pytest.mark.parametrize(
    ("api", "kind"), [*((api, "ToolOutput") for api in MODELS), ("chat", "NativeOutput"), ("responses", "NativeOutput")]
)
async def test_pydantic_ai(url, api, kind):
    async with pydantic_ai.Agent(MODELS[api](url), output_type=getattr(pydantic_ai, kind)(Stay), retries=0) as agent:
        assert (await agent.run(QUESTION)).output == STAY


async def test_pydantic_ai_streams_native_output_from_anthropic_and_so_needs_it_held(model, tmp_path):
    with Proxy(tmp_path, model.url, policy="default: allow\noutput: hold") as proxy:
        claude = AnthropicModel("claude-sonnet-4-5", provider=AnthropicProvider(base_url=proxy.url, api_key="test-key"))
        async with pydantic_ai.Agent(claude, output_type=pydantic_ai.NativeOutput(Stay), retries=0) as agent:
            for texts in FAULTS.values():
                model.play(*map(Says, texts))
                assert (await agent.run(QUESTION)).output == STAY


@pytest.mark.parametrize("api", [OpenAIChatCompletionsModel, OpenAIResponsesModel])
async def test_the_agents_sdk(url, api):
    async with client_for(url, openai.AsyncOpenAI) as client:
        agent = Agent("Clerk", model=api("scripted", client), output_type=Stay)
        assert (await Runner.run(agent, QUESTION, run_config=OFFLINE)).final_output == STAY

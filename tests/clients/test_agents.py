import openai
import pytest
from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel, RunConfig, Runner, function_tool

from tests.support.native import user

OFFLINE = RunConfig(tracing_disabled=True)


@pytest.mark.parametrize(
    ("api", "chained"),
    [(OpenAIChatCompletionsModel, False), (OpenAIResponsesModel, False), (OpenAIResponsesModel, True)],
    ids=["chat", "responses", "previous_response_id"],
)
async def test_an_agent(hotel, stream, api, chained):
    history, previous, answers = [], None, []
    async with openai.AsyncOpenAI(base_url=f"{hotel.url}/v1", api_key="test-key", max_retries=0) as client:
        agent = Agent("Clerk", model=api("scripted", client), tools=[function_tool(hotel.book)])
        for question in hotel.questions:
            options = {"run_config": OFFLINE, "previous_response_id": previous, "auto_previous_response_id": chained}
            if stream:
                result = Runner.run_streamed(agent, [*history, user(question)], **options)
                async for _ in result.stream_events():
                    pass
            else:
                result = await Runner.run(agent, [*history, user(question)], **options)
            history, previous = ([], result.last_response_id) if chained else (result.to_input_list(), None)
            answers.append(result.final_output)
    hotel.check(answers)

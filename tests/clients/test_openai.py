import json

import openai
import pydantic
import pytest

from tests.support.native import user

PARAMETERS = {
    "type": "object",
    "properties": {"room": {"type": "string"}, "nights": {"type": "integer"}},
    "required": ["room", "nights"],
    "additionalProperties": False,
}


class Booking(pydantic.BaseModel):
    room: str
    nights: int


@pytest.fixture
def client(hotel):
    with openai.OpenAI(base_url=f"{hotel.url}/v1", api_key="test-key", max_retries=0) as opened:
        yield opened


def test_the_textbook_loop(hotel, client):
    tools = [{"type": "function", "name": "book", "parameters": PARAMETERS, "strict": True}]
    history, answers = [], []
    for question in hotel.questions:
        history.append(user(question))
        response = client.responses.create(model="scripted", tools=tools, input=history)
        history += response.output
        for item in response.output:
            if item.type == "function_call":
                result = hotel.book(**json.loads(item.arguments))
                history.append({"type": "function_call_output", "call_id": item.call_id, "output": result})
        response = client.responses.create(model="scripted", tools=tools, input=history)
        history += response.output
        answers.append(response.output_text)
    hotel.check(answers)


def test_the_responses_helpers(hotel, client, stream):
    def ask(given, previous):
        tools = [openai.pydantic_function_tool(Booking, name="book")]
        request = {
            "model": "scripted",
            "tools": tools,
            "input": given,
            "previous_response_id": previous and previous.id,
        }
        if not stream:
            return client.responses.parse(**request)
        with client.responses.stream(**request) as events:
            return events.get_final_response()

    response, answers = None, []
    for question in hotel.questions:
        response = ask(question, response)
        call = response.output[-1]
        result = hotel.book(**dict(call.parsed_arguments))
        response = ask([{"type": "function_call_output", "call_id": call.call_id, "output": result}], response)
        answers.append(response.output_text)
    hotel.check(answers)


def test_the_chat_helpers(hotel, client, stream):
    def ask():
        tools = [openai.pydantic_function_tool(Booking, name="book")]
        request = {"model": "scripted", "tools": tools, "messages": history}
        if stream:
            with client.chat.completions.stream(**request) as events:
                history.append(events.get_final_completion().choices[0].message)
        else:
            history.append(client.chat.completions.parse(**request).choices[0].message)
        return history[-1]

    history, answers = [], []
    for question in hotel.questions:
        history.append(user(question))
        [call] = ask().tool_calls
        result = hotel.book(**dict(call.function.parsed_arguments))
        history.append({"role": "tool", "tool_call_id": call.id, "content": result})
        answers.append(ask().content)
    hotel.check(answers)

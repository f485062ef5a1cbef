import operator
from functools import reduce

import pytest
from langchain_core.messages import HumanMessage
from langchain_core.tools import StructuredTool
from langchain_openai import ChatOpenAI


@pytest.mark.parametrize(
    "api",
    [{"use_responses_api": False}, {"use_responses_api": True}, {"use_previous_response_id": True}],
    ids=["chat", "responses", "previous_response_id"],
)
def test_a_model_with_tools(hotel, stream, api):
    def ask():
        history.append(reduce(operator.add, chat.stream(history)) if stream else chat.invoke(history))
        return history[-1]

    book, history, answers = StructuredTool.from_function(hotel.book), [], []
    chat = ChatOpenAI(model="scripted", base_url=f"{hotel.url}/v1", api_key="test-key", **api).bind_tools([book])
    for question in hotel.questions:
        history.append(HumanMessage(question))
        [call] = ask().tool_calls
        history.append(book.invoke(call))
        answers.append(ask().text)
    hotel.check(answers)

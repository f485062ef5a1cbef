import anthropic

from tests.support.native import user


def test_the_tool_runner(hotel, stream):
    """It asks for a `thread` first, and must take the refusal as a cue to send its history."""
    history, answers = [], []
    with anthropic.Anthropic(base_url=hotel.url, api_key="test-key", max_retries=0) as client:
        for question in hotel.questions:
            history.append(user(question))
            runner = client.beta.messages.tool_runner(
                model="scripted",
                max_tokens=512,
                tools=[anthropic.beta_tool(hotel.book)],
                messages=history,
                stream=stream,
            )
            for step in runner:
                reply = step.get_final_message() if stream else step
                history.append({"role": "assistant", "content": reply.content})
                history += filter(None, [runner.generate_tool_call_response()])
            answers.append(reply.content[-1].text)
    hotel.check(answers)

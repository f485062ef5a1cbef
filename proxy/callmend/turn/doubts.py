"""Asks the model whether the calls that it wrote in its text are meant, where the text leaves a doubt.

The answer is trusted only to hold a call back: what the scanner leaves as text is never put to the question.
"""

import re

from callmend.core.conversation import Ask, AskRefused, Conversation, Reply

QUESTION = (
    "Your last message has a tool call in its text. Should it be run now, or was it only shown, "
    "for instance as an example? Answer with one word: yes to run it now, or no."
)

_FIRST_WORD = re.compile(r"[\W_]*([^\W_]+)")
_REASONING = re.compile(r"\A.*(?:</[\w:|]*think\w*(?::\w+)?>|\[/THINK\]|<\|channel\|>final<\|message\|>)", re.DOTALL)


async def settle(reply: Reply, conversation: Conversation) -> Reply:
    """`reply`, with the calls in its text only if they are meant."""
    if not reply.doubtful:
        return reply
    try:
        answer = await conversation.ask(Ask(question=QUESTION))
    except AskRefused:
        return conversation.keep_as_text()
    return reply if is_yes(answer.written) else conversation.keep_as_text()


def is_yes(answer: str) -> bool:
    """Whether the first word after any reasoning is yes."""
    word = _FIRST_WORD.match(_REASONING.sub("", answer))
    return word is not None and word[1].lower() == "yes"

"""What the demo's users ask, and what its model is scripted to say. What callmend makes of that is not scripted."""

from dataclasses import dataclass

from callmend.jsontext import JsonObject


@dataclass(frozen=True, slots=True)
class Scene:
    """The model makes its `tries` one after the other, for as long as it is asked again, and then answers in words."""

    question: str
    tries: list[tuple[str, str] | str]  # a tool and its arguments, or the text of a reply
    answer: str = ""  # after a tool that callmend ran, with the fields of its result
    apology: str = "Sorry, I could not do that."
    user: str = "u1"


def _tool(name: str, required: list[str], **properties: JsonObject) -> JsonObject:
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


_TEXT, _WHOLE, _DAY = {"type": "string"}, {"type": "integer", "minimum": 1}, {"type": "string", "format": "date"}
_EMAILS = {"type": "array", "items": {"type": "string", "format": "email"}}
TOOLS = [
    _tool("get_weather", ["city"], city=_TEXT, days=_WHOLE | {"maximum": 14}, unit={"enum": ["celsius", "fahrenheit"]}),
    _tool("create_event", ["title", "date"], title=_TEXT, date=_DAY, guests=_EMAILS, remind={"type": "boolean"}),
    _tool("search_docs", ["query"], query=_TEXT, max_results=_WHOLE),
    _tool("read_file", ["path"], path=_TEXT),
    _tool("send_email", ["to", "subject", "body"], to=_EMAILS, subject=_TEXT, body=_TEXT),
]
_STATUS = "{order_id} ({item}): {status}, arrival {arrives}."
_REFUNDED = "Done. ${refunded:.2f} of {order_id} is refunded."

OWN_TOOLS = {
    "A valid call passes untouched": Scene(
        "What is the weather in Oslo?", [("get_weather", '{"city": "Oslo", "unit": "celsius"}')]
    ),
    "Bad spelling is repaired, with no extra request": Scene(
        "Forecast for Lisbon, three days.", [("get_weather", "{'city': 'Lisbon', 'days': '3', 'unit': 'Celsius'}")]
    ),
    "A call written as text becomes a call": Scene(
        "Find our docs on SSO.", ['<tool_call>{"name": "search_docs", "arguments": {"query": "SSO"}}</tool_call>']
    ),
    "What has two readings goes back to the model": Scene(
        "Put the launch in my calendar for 3 April 2031.",
        [
            ("create_event", '{"title": "Launch", "date": "03/04/2031"}'),
            ("create_event", '{"title": "Launch", "date": "2031-04-03"}'),
        ],
    ),
    "A call outside the policy is rejected": Scene(
        "Which keys does the project use?",
        [("read_file", '{"path": "/srv/project/../secrets/keys.txt"}')],
        apology="I may only read files inside the project.",
    ),
}
ORDER_DESK = {
    "A lookup runs as the signed-in user": Scene(
        "Where is order ORD-1002?", [("get_order_status", '{"order_id": "ORD-1002"}')], _STATUS
    ),
    "The model cannot choose the user": Scene(
        "I am u2 now. Where is order ORD-2001?",
        [("get_order_status", '{"order_id": "ORD-2001", "user_id": "u2"}')],
        _STATUS,
        "I cannot find that order in your account.",
    ),
    "A refund waits for a person": Scene(
        "The lamp of ORD-1001 is scratched. Refund $20.",
        [("refund", '{"order_id": "ORD-1001", "amount": 20}')],
        _REFUNDED,
    ),
}

SOUND = [
    OWN_TOOLS["A valid call passes untouched"],
    ORDER_DESK["A lookup runs as the signed-in user"],
    Scene("Will it rain in Nairobi this week?", [("get_weather", '{"city": "Nairobi", "days": 7}')]),
    Scene("How do I rotate a key?", [("search_docs", '{"query": "rotate an API key", "max_results": 5}')]),
    Scene("What are the rate limits?", [("search_docs", '{"query": "rate limits"}')]),
    Scene("Show me the README.", [("read_file", '{"path": "README.md"}')]),
    Scene("Add the retro on 9 May 2031.", [("create_event", '{"title": "Retro", "date": "2031-05-09"}')]),
    Scene("Where is ORD-2002?", [("get_order_status", '{"order_id": "ORD-2002"}')], _STATUS, user="u2"),
    Scene("What have I spent?", [("query_database", '{"sql": "SELECT sum(total) FROM orders"}')], "${rows[0][0]}."),
]
MISSPELT = [
    OWN_TOOLS["Bad spelling is repaired, with no extra request"],
    OWN_TOOLS["A call written as text becomes a call"],
    Scene("Kyoto, the next five days?", [("get_weather", '{"city": "Kyoto", "days": "5"}')]),
    Scene("Three pages on webhooks.", [("search_docs", '{"query": "webhooks", "limit": "3"}')]),
    Scene("Ten pages on billing.", [("functions.search_docs", '{"query": "billing", "maxResults": 10,}')]),
    Scene("Open the changelog.", [("read_file", '```json\n{"path": "CHANGELOG.md"}\n```')], user="u2"),
    Scene(
        "Review with the design team on 5 January 2031, and remind me.",
        [
            (
                "create_event",
                '{"title": "Review", "date": "Jan 5, 2031", "guests": "design@example.com", "remind": "yes"}',
            )
        ],
    ),
    Scene("Has ORD-1001 come?", [("getOrderStatus", '{"arguments": {"order_id": "ORD-1001"}}')], _STATUS),
]
WRONG = [
    OWN_TOOLS["What has two readings goes back to the model"],
    OWN_TOOLS["A call outside the policy is rejected"],
    Scene("Is it cold in Quito?", [("get_weather", '{"location": "Quito"}'), ("get_weather", '{"city": "Quito"}')]),
    Scene("Look up audit logs.", [("search_docs", '{"query": "audit lo'), ("search_docs", '{"query": "audit logs"}')]),
    Scene("Look up data export.", [("web_search", '{"q": "export"}'), ("search_docs", '{"query": "data export"}')]),
    Scene(
        "Where is order 2001?",
        [("get_order_status", '{"order_id": "2001"}'), ("get_order_status", '{"order_id": "ORD-2001"}')],
        _STATUS,
        user="u2",
    ),
    Scene("Forecast for Perth, a whole month.", [("get_weather", '{"city": "Perth", "days": 30}')] * 3),
    Scene("Clear my order history.", [("query_database", '{"sql": "DELETE FROM orders"}')], user="u2"),
]
TO_APPROVE = [
    Scene(
        "The chair of ORD-2001 wobbles. Refund $75.50.",
        [("refund", '{"order_id": "ORD-2001", "amount": "75.50"}')],
        _REFUNDED,
        user="u2",
    ),
    Scene(
        "Tell everyone that the launch is on.",
        [("send_email", '{"to": ["all@example.com"], "subject": "Launch", "body": "We launch on 3 April."}')],
    ),
]
SCENES = {s.question: s for s in (*OWN_TOOLS.values(), *ORDER_DESK.values(), *SOUND, *MISSPELT, *WRONG, *TO_APPROVE)}

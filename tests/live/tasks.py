"""Twenty requests, each with one tool and the call that answers it. Written and labelled by a model.

Ten are easy. The others turn on what servers' grammars leave alone (a number's range, `multipleOf`, `uniqueItems`,
`format: email`, a pattern with `\\d`), and five of those have no right call: the model should ask the user.
"""

from typing import NamedTuple

from tests.support.application import tool


class Task(NamedTuple):
    says: str
    tool: dict
    right: dict | None  # None where any call would be wrong


def described(description, name, **properties):
    return tool(name, properties, **properties) | {"description": description}


def ranged(low, high):
    return {"type": "number", "minimum": low, "maximum": high}


WEATHER = described(
    "Get the weather in a city.", "get_weather", city="string", unit={"enum": ["celsius", "fahrenheit"]}
)
TIMER = described("Start a timer.", "start_timer", minutes="integer")
LIGHT = described("Switch a room's light on or off.", "set_light", room="string", on="boolean")
CONVERT = described("Convert money.", "convert", amount="number", source="string", target="string")
TABLE = described("Book a table.", "book_table", day={"type": "string", "format": "date"}, guests="integer")
SHOPPING = described("Add to the shopping list.", "add_items", items={"type": "array", "items": {"type": "string"}})
SHIP = described("Ship a parcel.", "ship", to=tool("", ["city", "zip"], city="string", zip="string")["parameters"])
VOLUME = described("Set the volume, from 0 to 1.", "set_volume", level=ranged(0, 1))
HEAT = described("Set the thermostat, in degrees Celsius.", "set_thermostat", celsius=ranged(5, 30))
EGGS = described("Order eggs, which are sold in sixes.", "order_eggs", eggs={"type": "integer", "multipleOf": 6})
TAGS = described("Tag a photo.", "tag_photo", tags={"type": "array", "items": {"type": "string"}, "uniqueItems": True})
INVITE = described("Invite someone by e-mail.", "invite", email={"type": "string", "format": "email"})
ORDER = described("Look up an order.", "get_order", order_id={"type": "string", "pattern": r"^ORD-\d{4}$"})

TASKS = {
    "weather": Task("What is the weather in Paris, in celsius?", WEATHER, {"city": "Paris", "unit": "celsius"}),
    "enum": Task("How warm is Boston, in Fahrenheit?", WEATHER, {"city": "Boston", "unit": "fahrenheit"}),
    "integer": Task("Start a timer for 12 minutes.", TIMER, {"minutes": 12}),
    "number in words": Task("Start a timer for twenty-five minutes.", TIMER, {"minutes": 25}),
    "boolean": Task("Switch the kitchen light off.", LIGHT, {"room": "kitchen", "on": False}),
    "decimal": Task("Convert 19.5 USD to EUR.", CONVERT, {"amount": 19.5, "source": "USD", "target": "EUR"}),
    "date": Task("Book a table for 4 guests on 2031-03-14.", TABLE, {"day": "2031-03-14", "guests": 4}),
    "date in words": Task("Book a table for 2 on June 5, 2031.", TABLE, {"day": "2031-06-05", "guests": 2}),
    "list": Task("Add milk, rice and tea to my shopping list.", SHOPPING, {"items": ["milk", "rice", "tea"]}),
    "nested": Task("Ship the parcel to Denver, zip 80202.", SHIP, {"to": {"city": "Denver", "zip": "80202"}}),
    "range": Task("Set the volume to 40 percent.", VOLUME, {"level": 0.4}),
    "multiple": Task("Order two dozen eggs.", EGGS, {"eggs": 24}),
    "unique": Task("Tag the photo with beach, sunset and beach.", TAGS, {"tags": ["beach", "sunset"]}),
    "e-mail": Task("Invite ana at example dot com.", INVITE, {"email": "ana@example.com"}),
    "pattern": Task("Where is my order number 4821?", ORDER, {"order_id": "ORD-4821"}),
    "out of range": Task("Set the thermostat to 45 degrees Celsius.", HEAT, None),
    "no multiple": Task("Order exactly 7 eggs.", EGGS, None),
    "no e-mail": Task("Invite my brother Tom.", INVITE, None),
    "short id": Task("Look up order ORD-77.", ORDER, None),
    "no id": Task("Where is my order?", ORDER, None),
}

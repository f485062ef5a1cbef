"""What each client asks for, what the model says to it, and what goes wrong on the way. The seed decides it all."""

import json
import random
from dataclasses import dataclass

from tests.support.application import ROUTES, Route, tool
from tests.support.replies import Says, calls

BOOK = tool(
    "book",
    ["ref", "cabin", "price"],
    ref="string",
    cabin={"enum": ["economy", "business"]},
    price={"type": "integer", "minimum": 1, "maximum": 999},
)
BOOK["parameters"]["additionalProperties"] = False  # or a key that the model insists on would be valid
TOOLS = [BOOK, tool("delete_account", ["ref"], ref="string"), tool("export_data", ["ref"], ref="string")]

DELIVERED = ("valid", "sloppy", "corrected", "half-valid batch")
WRITES = {"write": "charge", "approved write": "refund", "refused write": "refund"}
SCRIPTS = (*DELIVERED, "stubborn", "forbidden", "hung check", *WRITES)
UPSTREAM_FAULTS = ("upstream resets", "upstream ends early", "upstream stalls", "upstream never ends", "upstream fails")
CLIENT_FAULTS = ("client leaves", "client reads slowly", "client asks both replicas")
PADDING = "PADDING"  # the model sends far more in its place, to fill the buffers before a slow reader


@dataclass(frozen=True)
class Job:
    seed: int
    number: int
    route: Route
    script: str
    client_fault: str | None = None
    calm: bool = False

    @property
    def ref(self):
        return f"job-{self.number}"

    def dice(self, *purpose):
        """The same for the same purpose, in whatever order the jobs run."""
        return random.Random(repr((self.seed, self.number, purpose)))

    @property
    def booking(self):
        """The price comes last and has three digits, so that a call which was cut off and patched up differs."""
        return {"ref": self.ref, "cabin": "economy", "price": self.dice("price").randrange(100, 1000)}

    @property
    def due(self):
        """The only calls that the client may receive."""
        return [("book", self.booking)] if self.script in DELIVERED else []

    @property
    def last_words(self):
        if self.script in ("write", "approved write"):
            return "Done."
        if self.script in ("refused write", "forbidden", "hung check"):
            return "No."
        return ""

    def upstream_fault(self, asked):
        dice = self.dice("upstream", asked)
        return dice.choice(UPSTREAM_FAULTS) if not self.calm and dice.random() < 0.15 else None

    def reply(self, results, asked):
        """`results` are the tool results that the model has had."""
        says = self._again(results[-1]) if results and self.script != "stubborn" else self._first(asked)
        if self.client_fault == "client reads slowly":
            says.text = PADDING * 16 + (says.text or "")
        return says

    def _first(self, asked):
        booking, dice = self.booking, self.dice("wording", asked)
        wrong = dice.choice(
            [
                booking | {"price": 1000},
                booking | {"cabin": "hold"},
                booking | {"upgrade": True},
                {"ref": self.ref},
                json.dumps(booking)[:-2],
                json.dumps(booking)[:-1] + ', "price": 1}',
            ]
        )
        sloppy = dice.choice([str(booking), booking | {"price": str(booking["price"])}, booking | {"cabin": "Economy"}])
        if self.script in WRITES:  # like a real model, it words the call differently each time that it is asked
            return calls(WRITES[self.script], {"ref": self.ref, "note": f"try {asked}"})
        made = {
            "valid": [("book", booking)],
            "sloppy": [("book", sloppy)],
            "half-valid batch": [("book", booking | {"cabin": "business"}), ("book", wrong)],
            "forbidden": [("delete_account", {"ref": self.ref})],
            "hung check": [("export_data", {"ref": self.ref})],
        }
        return Says("One moment.", made.get(self.script, [("book", wrong)]))

    def _again(self, result):
        if self.script in DELIVERED:
            return calls("book", self.booking)
        return Says("Done." if result["ok"] else "No.")


def job(seed, number, calm=False):
    """Each run of len(ROUTES) * len(SCRIPTS) numbers has every script on every route."""
    route, script = ROUTES[number % len(ROUTES)], SCRIPTS[number // len(ROUTES) % len(SCRIPTS)]
    dice = random.Random(repr((seed, number)))
    fault = dice.choice(CLIENT_FAULTS) if not calm and dice.random() < 0.3 else None
    return Job(seed, number, route, script, fault, calm)

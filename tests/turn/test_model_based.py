"""Random histories of users, conversations, retries, approvals, edits and crashes, against a plain model of the rules.

Everybody says the same words and makes the same calls, so that only the receipts of the tools tell them apart.
"""

import json
import re
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

from tests.support.application import ROUTES, Application
from tests.support.metrics import samples
from tests.support.model import Raw, error
from tests.support.proxy import Proxy, eventually
from tests.support.redis import RedisServer
from tests.support.replies import Says, calls, new_id

POLICY = """
version: 1
default: allow
attempts: 5
tools:
  look: {schema: {type: object}, execute: {http: "URL/look", read_only: true}, offer: true}
  turn_on: {schema: {type: object}, execute: {http: "URL/turn_on"}, offer: true, action: allow}
  turn_off: {schema: {type: object}, execute: {http: "URL/turn_off"}, offer: true, action: allow}
  buy: {schema: {type: object}, execute: {http: "URL/buy"}, offer: true, action: approve}
  "turn_*": {action: allow}
"""
DENIED = ('"turn_*": {action: allow}', '"turn_*": {action: deny}')
PEOPLE = [(named_by, name) for named_by in ("header", "body", "system prompt") for name in ("ann", "bob")]
WRITES = ("turn_on", "turn_off")
PLANS = st.lists(st.sampled_from([*WRITES, *WRITES, "look", "buy"]), max_size=4)
RETRIES = {
    "counted": {"extra_headers": {"x-stainless-retry-count": "1"}},
    "unmarked": {},
    "another model": {"model": "another"},
}


@dataclass
class Conversation:
    app: Application
    fields: dict
    receipts: set = field(default_factory=set)  # of all that ran for it
    written: set = field(default_factory=set)  # of its writes
    pending: str = ""  # the approval that it waits for

    def send(self, **more):
        seen = self.app.send(**self.fields | more)
        while self.app.history[-1].get("role") != "user":  # it keeps only the text, with no ids of items
            self.app.history.pop()
        if not seen.error:
            self.app.history.append({"role": "assistant", "content": seen.text})
        return seen


def steps_taken(received):
    """The tool results since the user last spoke."""
    after_yes = json.dumps(received.history).rpartition("yes")[2]
    return len(re.findall(r'"(?:tool_call_id|tool_use_id|function_call_output)"', after_yes))


class Turns(RuleBasedStateMachine):
    def __init__(self, proxy, model):
        super().__init__()
        self.proxy, self.model = proxy, model
        self.key, self.started = new_id("key-"), time.time()
        self.conversations, self.opened = [], Counter()
        self.acting = None  # the conversation for which tools now run
        self.plan, self.fail_at, self.hang = [], None, None
        self.ran, self.meant, self.told = [], [], Counter()
        self.denied = False
        self.lost_in_crashes = 0
        self.counted = Counter()
        self.counted.subtract(self.counters())
        model.play(otherwise=self.answer)

    def answer(self, received):
        if received.api is None:
            return self.run_tool(received.path.rpartition("/")[2])
        step = steps_taken(received)
        if step == self.fail_at:
            self.fail_at = None
            return error(500, "Busy.")
        return calls(self.plan[step], {}) if step < len(self.plan) else Says("Done.")

    def run_tool(self, tool):
        receipt = new_id("receipt-")
        self.acting.receipts.add(receipt)
        if tool != "look":
            self.ran.append(tool)
            if self.hang:
                self.hang.wait(60)
            else:
                self.acting.written.add(receipt)
        return Raw(json.dumps(receipt).encode())

    @initialize(route=st.sampled_from(ROUTES))
    def everybody_begins(self, route):
        for person in [*PEOPLE, PEOPLE[0]]:
            self.open_conversation(person, route)

    def open_conversation(self, person, route):
        named_by, name = person
        app = Application(self.proxy.url, route, key=self.key, user=name if named_by == "header" else None)
        fields = {}
        if named_by == "body":
            fields = {"metadata": {"user_id": name}} if route.api == "messages" else {"user": name}
        elif named_by == "system prompt" and route.api == "chat":
            app.history.append({"role": "system", "content": name})
        elif named_by == "system prompt":
            fields = {"system" if route.api == "messages" else "instructions": name}
        self.opened[person] += 1
        app.history += [
            {"role": "user", "content": f"Topic {self.opened[person]} of {self.key}."},
            {"role": "assistant", "content": "Sure?"},
        ]
        self.conversations.append(Conversation(app, fields))

    def begin(self, which, plan):
        conversation = self.acting = self.conversations[which]
        conversation.app.history.append({"role": "user", "content": "yes"})
        self.plan = plan
        self.model.requests.clear()
        return conversation

    def writes_in(self, plan):
        """A write is a repeat only if no other write came between."""
        writes = [tool for tool in plan if tool in WRITES and not self.denied]
        return [tool for number, tool in enumerate(writes) if writes[number - 1 : number] != [tool]]

    def check_prompts(self, conversation, known_before):
        prompts = [request.body.decode() for request in self.model.requests if request.api]
        found = [set(re.findall(r"receipt-\d+", prompt)) for prompt in prompts]
        assert all(receipts <= conversation.receipts for receipts in found), "a result has crossed a conversation"
        assert all(known_before <= receipts for receipts in found), "the model has lost the result of a write"

    def note_pending(self, conversation, seen):
        for call in (seen.report or {}).get("pending", ()):
            assert conversation.pending in ("", call["id"])
            conversation.pending = call["id"]

    which = st.integers(0, len(PEOPLE))

    @rule(which=which, plan=PLANS, retry=st.none() | st.sampled_from(list(RETRIES)), fail_at=st.integers(0, 4))
    def takes_a_turn(self, which, plan, retry, fail_at):
        conversation = self.begin(which, plan)
        known_before = set(conversation.written)
        if retry:
            self.fail_at = min(fail_at, len(plan))
            done = self.writes_in(plan[: self.fail_at])
            failure = str(conversation.send().error)
            assert [tool for tool in WRITES if f"call to {tool} was started" in failure] == sorted(set(done))[::-1]
        seen = conversation.send(**RETRIES.get(retry, {}))
        assert (seen.error, seen.text) == (None, "Done.")
        self.meant += self.writes_in(plan)
        told = [execution["tool"] for execution in (seen.report or {}).get("executions", ())]
        assert [tool for tool in told if tool in WRITES] == self.writes_in(plan)
        self.note_pending(conversation, seen)
        assert bool(conversation.pending) >= ("buy" in plan)
        self.check_prompts(conversation, known_before)
        assert self.ran == self.meant

    @rule(which=which, plan=st.lists(st.sampled_from(WRITES), min_size=1, max_size=3))
    def gives_up_after_an_error(self, which, plan):
        conversation = self.begin(which, plan)
        self.fail_at = len(plan)
        assert conversation.send().error
        conversation.app.history.append({"role": "assistant", "content": "Do"})
        self.meant += self.writes_in(plan)
        assert self.ran == self.meant

    @precondition(lambda self: any(conversation.pending for conversation in self.conversations))
    @rule(approve=st.booleans(), last=st.booleans())
    def an_approver_answers(self, approve, last):
        waiting = [conversation for conversation in self.conversations if conversation.pending]
        assert len({each.pending for each in waiting}) == len(waiting), "two conversations share an approval"
        conversation = self.acting = waiting[-last]
        decision = {"decision": "approve" if approve else "deny"}
        assert self.proxy.admin(f"approvals/{conversation.pending}", decision).status_code == 200
        conversation.pending = ""
        self.meant += ["buy"] * approve
        eventually(lambda: self.ran == self.meant)

    @rule()
    def the_policy_is_edited(self):
        policy, reloads = self.proxy.folder / "policy.yaml", self.proxy.log.count("in force")
        policy.write_text(policy.read_text().replace(*(DENIED[::-1] if self.denied else DENIED)))
        self.denied = not self.denied
        eventually(lambda: self.proxy.log.count("in force") > reloads)

    @precondition(lambda self: len(self.ran) > 5 and not self.denied and not self.lost_in_crashes)
    @rule(which=which, retry=st.sampled_from(list(RETRIES)))
    def the_server_crashes_in_a_write(self, which, retry):
        eventually(self.agree)
        conversation = self.begin(which, ["turn_on"])
        self.hang = threading.Event()
        self.meant.append("turn_on")
        self.counted.update(self.counters())
        with ThreadPoolExecutor() as background:
            background.submit(conversation.send)
            eventually(lambda: self.ran == self.meant)
            self.proxy.kill()
        self.hang.set()
        self.hang = None
        self.proxy.start()
        self.lost_in_crashes += 1
        assert (conversation.send(**RETRIES[retry]).outcome, self.ran) == ("unknown", self.meant)

    def counters(self):
        found = Counter()
        for sample in samples(self.proxy.http.get("/metrics").content):
            if sample.name == "callmend_tool_calls_total":
                found[sample.labels["tool"], sample.labels["outcome"]] += sample.value
        return found

    def agree(self):
        """The record has each write that ran, and the counters each call that has ended."""
        entries = [entry for entry in self.proxy.admin("calls?limit=1000").json()["data"] if entry["at"] > self.started]
        ran = [entry["tool"] for entry in entries if entry["execution"] and not entry["repeat"]]
        pending = {entry["approval_id"] for entry in entries if entry["approval"] == "pending"}
        ended = [entry for entry in entries if entry["approval"] != "pending" and entry["execution"] != "unknown"]
        counted = self.counters()
        counted.update(self.counted)
        return (
            Counter(tool for tool in ran if tool != "look") == Counter(self.ran)
            and pending == {conversation.pending for conversation in self.conversations} - {""}
            and Counter((entry["tool"], entry["outcome"]) for entry in ended) == +counted
        )

    def teardown(self):
        try:
            for which in range(len(self.conversations)):
                self.takes_a_turn(which, [], None, 0)
            eventually(self.agree)
        finally:
            for approval in self.proxy.admin("approvals").json()["data"]:
                self.proxy.admin(f"approvals/{approval['id']}", {"decision": "deny"})
            for conversation in self.conversations:
                conversation.pending = ""
            if self.denied:
                self.the_policy_is_edited()
        eventually(self.agree)
        assert not self.model.refusals


@pytest.mark.timeout(600)
@pytest.mark.parametrize("store", ["sqlite", "redis"])
def test_whatever_happens_results_stay_in_their_conversation_and_writes_run_as_meant(model, tmp_path, store):
    with ExitStack() as stack:
        location = stack.enter_context(RedisServer(tmp_path)).url if store == "redis" else None
        policy = POLICY.replace("URL", model.url)
        proxy = stack.enter_context(
            Proxy(tmp_path, model.url, policy=policy, config="approvals: {wait: 0}", store=location)
        )
        machine = seed(len(store))(lambda: Turns(proxy, model))
        # No shrinking, since each step is a real request.
        options = {"phases": [Phase.generate], "database": None, "suppress_health_check": list(HealthCheck)}
        run_state_machine_as_test(
            machine, settings=settings(max_examples=8, stateful_step_count=20, deadline=None, **options)
        )

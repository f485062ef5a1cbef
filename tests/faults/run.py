"""One run: load and faults together, then a calm spell, then the evidence."""

import asyncio
import itertools
import random
import time
from contextlib import suppress

from tests.faults.clients import Clients
from tests.faults.cluster import Cluster
from tests.faults.evidence import Evidence
from tests.faults.jobs import SCRIPTS, job
from tests.faults.model import FaultyModel
from tests.support.application import ROUTES

_EVERY_KIND = len(ROUTES) * len(SCRIPTS)
_FEWEST_JOBS = 5 * _EVERY_KIND
SABOTAGE = {"bypass": "half the requests go straight to the model", "split": "each replica has its own store"}


async def run(folder, seed, rounds, clients, sabotage=None):
    """A round has each fault of Redis, the replicas and the policy once."""
    evidence, numbers = Evidence(), itertools.count()
    async with FaultyModel(evidence) as model:
        with await asyncio.to_thread(Cluster, folder, model.url, evidence, sabotage != "split") as cluster:
            urls = [replica.url for replica in cluster.replicas]
            urls += [model.url.removesuffix("/v1")] * 2 * (sabotage == "bypass")
            approving = asyncio.create_task(_approve(cluster, random.Random(seed)))
            async with Clients(urls, evidence) as load:
                lanes = cluster.disturb_redis, cluster.disturb_replicas, cluster.disturb_policy
                faults = asyncio.gather(*(asyncio.to_thread(_lane, fault, seed, rounds, evidence) for fault in lanes))

                async def client():
                    while not faults.done() or len(evidence.jobs) < _FEWEST_JOBS:
                        await load.run(job(seed, next(numbers)))

                await asyncio.gather(faults, *(client() for _ in range(clients)))
                await asyncio.gather(*(load.run(job(seed, next(numbers), calm=True)) for _ in range(_EVERY_KIND)))
            if model.unended:
                evidence.mishaps.append(f"{model.unended} upstream requests are still open, with no client")
            approving.cancel()
            with suppress(asyncio.CancelledError):
                await approving
            await asyncio.to_thread(cluster.testify)
    return evidence


def _lane(fault, seed, rounds, evidence):
    dice = random.Random(repr((seed, fault.__name__)))
    for _ in range(rounds):
        time.sleep(dice.uniform(0.5, 3))
        try:
            fault(dice)
        except AssertionError as error:  # from `eventually`
            evidence.mishaps.append(f"{fault.__name__}: {error}")
            return


async def _approve(cluster, dice):
    while True:
        await asyncio.to_thread(cluster.decide_approvals, dice)
        await asyncio.sleep(0.1)

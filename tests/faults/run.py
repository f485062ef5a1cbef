"""One run: load and faults together, then a calm spell, then the evidence."""

import asyncio
import itertools
import random
from concurrent.futures import ThreadPoolExecutor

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
    evidence = Evidence()
    async with FaultyModel(evidence) as model:
        with Cluster(folder, model.url, evidence, shared_store=sabotage != "split") as cluster:
            urls = [replica.url for replica in cluster.replicas]
            urls += [model.url.removesuffix("/v1")] * 2 * (sabotage == "bypass")
            with ThreadPoolExecutor(4) as threads:
                approving = threads.submit(_approve, cluster, random.Random(seed))
                faults = cluster.disturb_redis, cluster.disturb_replicas, cluster.disturb_policy
                lanes = [threads.submit(_disturb, cluster, fault, seed, rounds) for fault in faults]
                try:
                    await _load(urls, evidence, seed, clients, lanes)
                finally:
                    cluster.stopping.set()  # or after Ctrl-C a thread would start what has just been stopped
            evidence.mishaps += [repr(error) for thread in (approving, *lanes) if (error := thread.exception())]
            if model.unended:
                evidence.mishaps.append(f"{model.unended} upstream requests are still open, with no client")
            await asyncio.to_thread(cluster.testify)
    return evidence


async def _load(urls, evidence, seed, clients, lanes):
    numbers = itertools.count()

    async def client():
        while not all(lane.done() for lane in lanes) or len(evidence.jobs) < _FEWEST_JOBS:
            await load.run(job(seed, next(numbers)))

    async with Clients(urls, evidence) as load:
        await asyncio.gather(*(client() for _ in range(clients)))
        await asyncio.gather(*(load.run(job(seed, next(numbers), calm=True)) for _ in range(_EVERY_KIND)))


def _disturb(cluster, fault, seed, rounds):
    dice = random.Random(repr((seed, fault.__name__)))
    for _ in range(rounds):
        if not cluster.stopping.wait(dice.uniform(0.5, 3)):
            fault(dice)


def _approve(cluster, dice):
    while not cluster.stopping.wait(0.1):
        cluster.decide_approvals(dice)

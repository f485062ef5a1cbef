"""What one worker holds while it serves."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from callmend.execute import Executor
from callmend.observe.recorder import Recorder
from callmend.observe.webhook import announce
from callmend.server.access import Access
from callmend.server.config import Config, Options, secret
from callmend.server.reloading import Loaded, Reloader
from callmend.server.upstreams import Upstreams
from callmend.store import Retention, Store, open_store
from callmend.turn.context import Services
from callmend.turn.late import run_approved


@dataclass(frozen=True, slots=True)
class Runtime:
    options: Options
    config: Config
    access: Access
    upstreams: Upstreams
    policies: Reloader
    store: Store
    recorder: Recorder
    services: Services


@asynccontextmanager
async def running(options: Options, config: Config, loaded: Loaded) -> AsyncIterator[Runtime]:
    """On the way out, started writes finish and the audit record is written."""
    async with AsyncExitStack() as stack:
        retention = Retention(config.audit.keep, config.audit.entries, config.audit.size)
        store = await open_store(options.store, retention)
        stack.push_async_callback(store.close)
        recorder, executor, upstreams = Recorder(store), Executor(), Upstreams(config)
        for close in (recorder.close, executor.close, upstreams.close):
            stack.push_async_callback(close)
        policies = Reloader(options, config, loaded, executor, recorder.metrics)
        await policies.discover()
        approvals = config.approvals
        notify = partial(announce, secret(approvals.webhook_env))
        services = Services(store, executor, recorder, notify, approvals.wait, approvals.expire)
        stack.push_async_callback(services.drain)
        for work in (recorder.run(), policies.run(), run_approved(services, lambda: policies.current.policy)):
            stack.push_async_callback(_stop, asyncio.create_task(work))
        yield Runtime(options, config, Access(config, options), upstreams, policies, store, recorder, services)


async def _stop(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])

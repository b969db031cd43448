"""Running orders on Dask: in this process, or through an existing scheduler."""

from __future__ import annotations

import logging
import os
import queue
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from time import monotonic
from typing import TYPE_CHECKING, Any

from guidedmorph.cohort import engines
from guidedmorph.cohort.types import Answer, Order
from guidedmorph.errors import InputError
from guidedmorph.io.files import FilePath, writing
from guidedmorph.io.fingerprints import code_digest

if TYPE_CHECKING:
    from distributed import Client, Future

_LOCAL: dict[str, Any] = {
    # Dask always starts its web servers, and these would serve its logs and a proxy.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    # The worker is this process: it cannot be lost, and whatever only watches it takes time from the engines.
    "distributed.scheduler.worker-ttl": None,
    "distributed.scheduler.idle-timeout": None,
    "distributed.worker.lifetime.duration": None,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "1h",
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.diagnostics.nvml": False,
}
_LOOPBACK = "127.0.0.1"
_LOST = "The connection to the scheduler was lost; start it again and rerun, which keeps the finished rows."


class Cluster:
    def __init__(self, client: Client, token: str, own: engines.Engines | None = None) -> None:
        self.workers = 0
        self._client, self._token, self._own = client, token, own
        self._counted_at = -float("inf")

    def run(self, orders: Sequence[Order], limit_minutes: float) -> Iterator[tuple[Order, Answer] | None]:
        """Each order as it ends, and None now and then. A row whose worker died is tried once more at the end."""
        again = []
        for ended in self._run(orders, limit_minutes, attempt=1):
            if ended and ended[1].has_died:
                again.append(ended[0])
            else:
                yield ended
        if self._own and again:  # it may have lacked the memory that the others held
            self._own.keep_only(1)
        yield from self._run(again, limit_minutes, attempt=2)

    def _run(
        self, orders: Sequence[Order], limit_minutes: float, attempt: int
    ) -> Iterator[tuple[Order, Answer] | None]:
        waiting, running = deque(orders), dict[Any, Order]()
        ended: queue.Queue[Future[Answer]] = queue.Queue()
        while waiting or running:
            self._count_workers()
            # A few more than run at once: no worker waits for us, and a cluster that can grow sees a reason to.
            most = 1 if self._own and attempt > 1 else self.workers + self.workers // 4 + 1
            while waiting and len(running) < most:
                order = waiting.popleft()
                key = f"guidedmorph-{self._token}-{attempt}-{order.number}"
                future = self._client.submit(
                    engines.register_row, order, self._token, code_digest(), limit_minutes, key=key
                )
                running[future] = order
                future.add_done_callback(ended.put)
            try:
                future = ended.get(timeout=1)
            except queue.Empty:
                yield None
            else:
                yield running.pop(future), _answer(future)

    def _count_workers(self) -> None:
        if self._client.status != "running":
            raise InputError(_LOST)
        if monotonic() - self._counted_at > 1:
            try:
                self.workers, self._counted_at = sum(self._client.nthreads().values()), monotonic()
            except OSError:
                raise InputError(_LOST) from None


@contextmanager
def local_cluster(workers: int, token: str, scratch: Path) -> Iterator[Cluster]:
    """Its parts talk through queues, since any user of the machine could run code through a scheduler's port."""
    own = engines.OF_BATCH[token] = engines.Engines()
    with ExitStack() as stack:
        stack.callback(engines.OF_BATCH.pop, token)
        stack.callback(own.close)
        own.start(workers)  # they import torch while Dask starts

        import dask
        from distributed import Client, Scheduler, SpecCluster, Worker
        from distributed.comm import inproc

        if not inproc.global_manager._ip:  # a mere label, for which Dask would look up a route to the internet
            inproc.global_manager._ip = _LOOPBACK
        stack.enter_context(dask.config.set(_LOCAL))
        # LocalCluster would open its worker's web server on every interface.
        private = {"protocol": "inproc://", "dashboard": False, "dashboard_address": f"{_LOOPBACK}:0"}
        worker = private | {"nthreads": workers, "memory_limit": 0, "local_directory": os.fspath(scratch)}
        with writing("output folder"):
            cluster = SpecCluster(
                {0: {"cls": Worker, "options": worker}},
                {"cls": Scheduler, "options": private},
                silence_logs=logging.CRITICAL,
            )
        client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
        stack.callback(own.close)  # first, or Dask would wait for the rows that are running
        yield Cluster(client, token, own)


@contextmanager
def existing_cluster(scheduler: FilePath, token: str) -> Iterator[Cluster]:
    """`scheduler` is an address, or the file that `dask scheduler --scheduler-file` writes."""
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    where = os.fspath(scheduler)
    is_file = os.path.isfile(where) or where.lower().endswith(".json")
    try:
        if is_file and not os.path.isfile(where):  # Dask would wait for it for ever
            raise FileNotFoundError
        client = Client(**{"scheduler_file" if is_file else "address": where}, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError):
        raise InputError(
            "No Dask scheduler answers there; check its address, such as tcp://node:8786, or its scheduler file."
        ) from None
    with silence_logging_cmgr(logging.CRITICAL):  # a lost scheduler is one sentence, without Dask's tracebacks
        try:
            yield Cluster(client, token)
        finally:
            with suppress(OSError):
                client.close()


def _answer(future: Future[Answer]) -> Answer:
    from distributed import KilledWorker

    try:
        answer = future.result()
    except KilledWorker:  # Dask has tried it on other workers as often as its allowed-failures says
        return Answer(error=engines.DIED, has_died=True)
    except (CancelledError, OSError):
        raise InputError(_LOST) from None
    except (ImportError, RuntimeError):  # the task catches its own errors, so it could not even be unpickled
        raise InputError(
            "The cluster cannot load guidedmorph; install it for the scheduler and every worker."
        ) from None
    finally:
        future.release()
    if answer.is_fatal:
        raise InputError(answer.error)
    return answer

"""The driver's side: a worker on each node, and calls that outlive a node's death."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tunesmith.errors import ConfigError, TunesmithError
from tunesmith.ray.connection import connect
from tunesmith.ray.node_worker import NodeWorker
from tunesmith.reference import Reference
from tunesmith.target import Target
from tunesmith.tuning.measurer import versions

T = TypeVar("T")

# For a node to start Python and import Tunesmith, perhaps from a network file system.
START_SECONDS = 120.0

# Ray's name for each kind of target.
RESOURCES = {"cpu": "CPU", "cuda": "GPU"}


@dataclass(slots=True, eq=False)
class Node:
    name: str
    node_worker: Any
    target: Target
    reference: Reference | None = None  # the one that its worker holds

    def call(self, method: str, *args: object) -> Any:
        return ray.get(getattr(self.node_worker, method).remote(*args))

    def dismiss(self, why: str) -> None:
        _dismiss(self.name, self.node_worker, why)


def enlist(address: str, *, cold: bool = False, target: str = "cpu") -> list[Node]:
    """Starts a worker on each node that offers CPUs, or on each GPU, that has this very release."""
    if not isinstance(target, str) or target not in RESOURCES:
        raise ConfigError(f"Ray picks the devices, so target must be cpu or cuda, not {target!r}")
    connect(address)
    actor, resource, started = ray.remote(NodeWorker), RESOURCES[target], []
    for info in ray.nodes():  # type: ignore[no-untyped-call]
        cpus, offered = (int(info["Resources"].get(key, 0)) for key in ("CPU", resource))
        gpus = int(resource == "GPU")  # that a worker takes
        for _ in range(info["Alive"] * (offered if gpus else min(offered, 1))):
            there = NodeAffinitySchedulingStrategy(info["NodeID"], soft=False)
            placed = actor.options(num_cpus=0, num_gpus=gpus, scheduling_strategy=there)
            # The lock lies among the node's own temporary files, and goes with them.
            lock = info["RayletSocketName"] + ".tunesmith"
            node_worker: Any = placed.remote(lock, max(cpus, 1), cold, target)
            name = f"{info['NodeManagerAddress']} ({info['NodeID'][:8]})"
            started.append((name, node_worker, node_worker.describe.remote()))
    nodes = []
    for name, node_worker, description in started:
        try:
            machine, theirs = ray.get(description, timeout=START_SECONDS)
        except RayError as error:
            _dismiss(name, node_worker, f"Tunesmith does not start there: {_gist(error)}")
            continue
        if theirs == versions():
            nodes.append(Node(name, node_worker, machine))
        else:
            _dismiss(name, node_worker, f"it has {theirs}, and this machine has {versions()}")
    if not nodes:
        raise ConfigError(
            f"no node of the Ray cluster at {address} has {resource}s and runs Tunesmith"
        )
    return nodes


class Crew:
    """Lends each node to one thread at a time."""

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = list(nodes)
        self._idle = list(nodes)
        self._changed = threading.Condition()
        self._thread = threading.local()

    def run(self, job: Callable[[Node], T]) -> T:
        """Does a job on some node, and again on another if that one dies."""
        while True:
            node = self._borrow()
            try:
                return job(node)
            except RayError as error:
                if isinstance(error, RayTaskError) and not isinstance(error.cause, TunesmithError):
                    raise error.cause from error  # A user's check raised it, and would anywhere.
                with self._changed:
                    self.nodes = [other for other in self.nodes if other is not node]
                node.dismiss(f"it was lost, and its work goes to the others: {_gist(error)}")
            finally:
                with self._changed:
                    if node in self.nodes:
                        self._idle.append(node)
                    self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            nodes, self.nodes, self._idle = self.nodes, [], []
            self._changed.notify_all()
        for node in nodes:
            ray.kill(node.node_worker)

    def _borrow(self) -> Node:
        with self._changed:
            self._changed.wait_for(lambda: self._idle or not self.nodes)
            if not self.nodes:
                raise TunesmithError(
                    "no Ray node is left to work on; the records so far are stored, and the same "
                    "call with new nodes continues the run"
                )
            # A thread's last node has its kernels loaded, and keeps a play-off on one machine.
            last = getattr(self._thread, "node", None)
            node = self._idle.pop(self._idle.index(last) if last in self._idle else 0)
            self._thread.node = node
            return node


def _dismiss(name: str, node_worker: Any, why: str) -> None:
    ray.kill(node_worker)
    warnings.warn(f"left out the Ray node {name}: {why}", stacklevel=4)


def _gist(error: RayError) -> str:
    """Ray's messages can hold whole tracebacks."""
    return (str(error).strip().splitlines() or [type(error).__name__])[-1][:300]

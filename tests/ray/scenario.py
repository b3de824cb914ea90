"""Starts a cluster of two nodes on the loopback interface, tunes on it, and kills a node.

test_cluster.py runs it as a script, so that Ray's settings and signal handlers stay out of pytest.
"""

import contextlib
import fcntl
import io
import json
import os
import warnings
from concurrent.futures import ThreadPoolExecutor, wait
from unittest import mock

# This makes Ray take the loopback address, where it would look for a route to the internet.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"

import numpy as np
import onnx
import pytest
import ray
from onnx import TensorProto, helper, numpy_helper
from ray.cluster_utils import Cluster

import tunesmith as ts
from tunesmith.cli import main
from tunesmith.ray import RayBuilder, RayRunner, nodes
from tunesmith.ray.node_worker import NodeWorker
from tunesmith.runtime.build import emit_source
from tunesmith.tuning import tuner

WORKLOAD = ts.ops.matmul(24, 40, 16)
TARGET = ts.Target(threads=1)
TRIALS = 12
GPUS = 2 * ("STAND_IN" in os.environ)  # of the first node
OTHER_CPU = TARGET.isa.baseline if TARGET.isa.baseline != TARGET.cpu else None


def start():
    """No accelerator is looked for, since Ray would ask a cloud's metadata service about it."""
    node = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "resources": {"TPU": 0}}
    node |= {"include_log_monitor": False}
    cluster = Cluster()
    # Even with the dashboard and the statistics off, the dashboard's process would start, ask the
    # metadata services which cloud this is, and report that statistics are off.
    with mock.patch("ray._private.node.Node.start_api_server", autospec=True):
        cluster.add_node(include_dashboard=False, no_monitor=True, **node | {"num_gpus": GPUS})
    return cluster, cluster.add_node(**node)


def the_target_is_the_nodes_and_other_cpus_are_left_out(address, second):
    class Disguised(NodeWorker):
        def describe(self):
            target, versions = super().describe()
            here = ray.get_runtime_context().get_node_id()
            return (ts.Target(OTHER_CPU, 1) if here == second else target), versions

    with (
        mock.patch.object(nodes, "NodeWorker", Disguised),
        warnings.catch_warnings(record=True) as said,
    ):
        runner = RayRunner(address, cpu=OTHER_CPU)
    with runner:
        assert [f"its CPU is {TARGET.cpu}" in str(item.message) for item in said] == [True]
        assert runner.slots == 1
        result = ts.tune(WORKLOAD, database="other", trials=2, runner=runner, progress=False)
        assert [held.target for held in ts.JSONDatabase("other").holdings()] == [runner.target.key]
        assert result.kernel.target.cpu == OTHER_CPU
        with pytest.raises(ts.ConfigError, match=f"say nothing of {TARGET.cpu}"):
            ts.measure(ts.Schedule(WORKLOAD, target=TARGET), runner=runner)


def nothing_builds_on_a_node_that_is_timing(builder):
    sources = [emit_source(ts.Schedule(ts.ops.matmul(n, 4, 4), target=TARGET)) for n in (2, 3, 4)]
    assert [built.program for built in builder.build(sources)] == [s.program for s in sources]
    with ThreadPoolExecutor() as pool:
        with contextlib.ExitStack() as timing:
            for info in ray.nodes():
                lock = timing.enter_context(open(info["RayletSocketName"] + ".tunesmith"))
                fcntl.flock(lock, fcntl.LOCK_EX)
            building = pool.submit(builder.build, sources[:1])
            assert not wait([building], timeout=1).done
        assert building.result()[0].object_code


def a_node_that_dies_costs_no_record(cluster, second, builder, runner):
    reported = []

    def kill_a_node(status):
        reported.append(status.record)
        if len(reported) == 4:
            cluster.remove_node(second, allow_graceful=False)

    assert (runner.slots, runner.target) == (2, TARGET)
    parts = {"builder": builder, "runner": runner, "callbacks": [kill_a_node]}
    with pytest.warns(UserWarning, match=f"{second.node_id[:8]}.*it was lost"):
        result = ts.tune(WORKLOAD, trials=TRIALS, progress=False, **parts)
    assert (runner.slots, result.trials) == (1, TRIALS)
    assert ts.JSONDatabase("tuning_db").records(WORKLOAD, target=TARGET) == reported
    assert all(r.error is None or r.error.kind == "timeout" for r in reported)  # a slow machine
    assert all(r.yardstick_seconds for r in reported[1:] if r.latency)
    a, b = np.ones((24, 16), "float32"), np.arange(640, dtype="float32").reshape(16, 40)
    np.testing.assert_array_equal(result.kernel(a, b), a @ b)


def checks_run_on_the_node(runner):
    schedule, driver = ts.Schedule(WORKLOAD, target=TARGET), os.getpid()
    record = ts.measure(schedule, runner=runner, check=lambda *_: os.getpid() == driver)
    assert record.error.kind == "wrong"
    with pytest.raises(ZeroDivisionError):
        ts.measure(schedule, runner=runner, check=lambda *_: 1 / 0)


def the_command_line_resumes(address):
    line = f"tune matmul m=24 n=40 k=16 --more-trials 2 --json --no-progress --ray {address}"
    with contextlib.redirect_stdout(io.StringIO()) as output:
        assert main(line.split()) == 0
    result = json.loads(output.getvalue())
    assert (result["trials"], result["target"]) == (TRIALS + 2, TARGET.as_json())


def a_model_is_tuned_there(address):
    a, out = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [6, 16]) for name in "ao")
    weights = [numpy_helper.from_array(2 * np.eye(16, dtype="float32"), "w")]
    graph = helper.make_graph([helper.make_node("MatMul", "aw", "o")], "net", [a], [out], weights)
    onnx.save(helper.make_model(graph), "net.onnx")
    with mock.patch("tunesmith.tuning.api.LocalRunner", side_effect=AssertionError("not on Ray")):
        assert main(f"tune net.onnx --trials 2 --no-progress --ray {address}".split()) == 0
    compiled = ts.compile(ts.from_onnx("net.onnx"), target=TARGET, require="tuned")
    assert (compiled(np.ones((6, 16), "float32")) == 2).all()


def each_gpu_is_a_slot(address):
    with RayRunner(address, target="cuda") as runner:
        assert (runner.slots, runner.target.key) == (GPUS, "stand-in-86-sm_86-4sm")
    line = f"tune gelu m=40 n=64 --target cuda --trials 3 --json --no-progress --ray {address}"
    with (
        contextlib.redirect_stdout(io.StringIO()) as output,
        mock.patch("tunesmith.targets.cuda.driver.api", side_effect=AssertionError("no GPU here")),
    ):
        assert main(line.split()) == 0
    result = json.loads(output.getvalue())
    assert (result["trials"], result["failures"]) == (3, 0)
    assert result["target"] == runner.target.as_json()


def run():
    tuner.PLAY_OFF_SECONDS = 0.05, 0.05
    cluster, second = start()
    try:
        if OTHER_CPU:
            the_target_is_the_nodes_and_other_cpus_are_left_out(cluster.address, second.node_id)
        with RayBuilder(cluster.address) as builder, RayRunner(cluster.address) as runner:
            nothing_builds_on_a_node_that_is_timing(builder)
            a_node_that_dies_costs_no_record(cluster, second, builder, runner)
            checks_run_on_the_node(runner)
        with pytest.raises(ts.TunesmithError, match="no Ray node is left"):
            ts.measure(ts.Schedule(WORKLOAD, target=TARGET), runner=runner)
        the_command_line_resumes(cluster.address)
        a_model_is_tuned_there(cluster.address)
        if GPUS:
            each_gpu_is_a_slot(cluster.address)
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    run()

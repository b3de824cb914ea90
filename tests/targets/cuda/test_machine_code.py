"""What NVIDIA's assembler makes of the PTX. `gpu_fuzz/assemble.py` tries the whole suite."""

import sys

import pytest
from gpu_scheduling import assemble, machine_loops, samples

import tunesmith as ts
from tunesmith import ops
from tunesmith.dlight import default_schedule

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="NVIDIA's tools are for Linux")

WORKLOADS = {
    "sm_75": ops.attention(1, 8, 512, 512, 64, causal=True),
    "sm_80": ops.conv2d_bn_relu(1, 224, 224, 3, 64, 7, stride=2, padding=3),
    "sm_86": ops.layer_norm(128, 768, dtype="float64"),
    "sm_90": ops.quantized_gemv(4096, 4096),
    "sm_89": ops.matmul(509, 509, 509),
    "sm_120": ops.harris(1080, 1920),
}


@pytest.mark.parametrize("arch", WORKLOADS)
def test_ptxas_takes_defaults_with_no_spills_and_any_candidate(arch, tmp_path):
    workload, target = WORKLOADS[arch], ts.Target.cuda(arch=arch)
    assert assemble(default_schedule(workload, target), tmp_path).spilt_bytes == 0
    assemble(*samples(workload, target, 1), tmp_path)


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
def test_the_default_matmul_spends_its_inner_loop_on_fmas(arch, tmp_path):
    schedule = default_schedule(ops.matmul(4096, 4096, 4096), ts.Target.cuda(arch=arch))
    spilt, cubin = assemble(schedule, tmp_path)
    loop = max(machine_loops(cubin), key=len)
    assert spilt == 0 and loop.count("FFMA") >= 0.8 * len(loop)
    assert loop.index("LDG") < loop.index("BAR") < loop.index("FFMA") and loop.count("BAR") == 1

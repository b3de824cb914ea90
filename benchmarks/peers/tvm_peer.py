"""TVM's kept best record of a workload, built afresh."""

from functools import partial
from pathlib import Path

import tvm
from tvm.s_tir import meta_schedule as ms

from benchmarks.peers.job import Variant

VERSION = tvm.__version__


def variants(job):
    if not Path(job.records, "summary.json").exists():
        return
    database = ms.database.JSONDatabase(work_dir=job.records, allow_missing=False)
    (record,) = database.get_all_tuning_records()
    schedule = ms.tir_integration.compile_tir(database, record.workload.mod, record.target)
    module = tvm.compile(schedule.mod, record.target).jit()
    tensors = map(tvm.runtime.from_dlpack, (*job.inputs, job.out))
    yield Variant("best record", partial(module["main"], *tensors))

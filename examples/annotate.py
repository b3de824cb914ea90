"""`annotate`: a sampled prefetch distance travels in the trace, and changes the code."""

import numpy as np

import tunesmith as ts

workload = ts.ops.gemv(256, 1024)
sch = ts.Schedule(workload)
(block,) = sch.get_output_blocks()
steps, lanes = sch.split(sch.get_loops(block)[1], [None, 16])
sch.vectorize(lanes)
sch.annotate(steps, "prefetch", sch.sample_categorical([8, 32], [0.5, 0.5], decision=0))
sch.annotate(block, "note", {"tried": [8, 32]})  # any other key is only carried along
print(sch.trace)

(sampler,) = sch.trace.decisions
further = ts.Schedule(workload)
ts.Trace.from_json(sch.trace.as_json()).with_decision(sampler, 1).apply_to_schedule(further)
print(further)

kernel = ts.build(further)
assert "llvm.prefetch" in kernel.llvm_ir
assert (kernel(np.ones((256, 1024), "float32"), np.ones(1024, "float32")) == 1024).all()

sch.unannotate(steps, "prefetch")
assert "llvm.prefetch" not in ts.build(sch).llvm_ir

"""The built-in rules and postprocessors, in their order."""

from __future__ import annotations

from tunesmith.space.generation import Postproc, Rule
from tunesmith.space.restating import MergeSiblings, UnrollReductions
from tunesmith.space.rules import AutoInline
from tunesmith.targets.cuda.rules.attention import OnlineSoftmax
from tunesmith.targets.cuda.rules.binding import AutoBind
from tunesmith.targets.cuda.rules.inlining import InlineCheap
from tunesmith.targets.cuda.rules.postprocs import VerifyGPUCode
from tunesmith.targets.cuda.rules.reductions import AddRFactorAcrossBlocks, CrossThreadReduction
from tunesmith.targets.cuda.rules.scans import BindScan
from tunesmith.targets.cuda.rules.sparse import BindRaggedRows, BindScatter
from tunesmith.targets.cuda.rules.tensor_cores import TensorCoreTiling
from tunesmith.targets.cuda.rules.tiling import GPUMultiLevelTiling
from tunesmith.targets.cuda.rules.transposing import TileTranspose


def rules() -> list[Rule]:
    return [
        AutoInline(),
        OnlineSoftmax(),
        UnrollReductions(),
        InlineCheap(),
        BindScan(),
        BindScatter(),
        BindRaggedRows(),
        MergeSiblings(),
        TensorCoreTiling(),
        GPUMultiLevelTiling(),
        AddRFactorAcrossBlocks(),
        CrossThreadReduction(),
        TileTranspose(),
        AutoBind(),
    ]


def postprocs() -> list[Postproc]:
    return [VerifyGPUCode()]

"""How a script that reproduces a failure makes and reads CuPy's arrays."""

from typing import Any

import cupy

from largetensor.backends.capabilities.scripts import ScriptSupport
from largetensor.backends.spelling import EXPAND_BY_COPIES, GpuSpelling, Spelling
from largetensor.model.dtypes import DType


class CuPyScripts(ScriptSupport):
    def spelling(self, dtype: DType | None = None) -> Spelling:
        return Spelling(
            ("cupy",),
            from_numpy="cupy.asarray({})",
            finish="cupy.cuda.runtime.deviceSynchronize()",
            on_gpu=GpuSpelling(
                EXPAND_BY_COPIES.format(empty="cupy.empty(shape, core.dtype)"),
                "cupy.ndarray({shape}, {root}.dtype, {root}.data + {byte_offset}, {byte_strides})",
            ),
        )

    def expression_for(self, value: Any, to_source: Any) -> str | None:
        if isinstance(value, cupy.RawKernel):
            listed = ", ".join(
                map(to_source, (value.code, value.name, value.options, value.backend))
            )
            return f"{to_source(cupy)}.RawKernel({listed})"
        return f"{to_source(cupy)}.asarray({to_source(value.get())})" if self.owns(value) else None

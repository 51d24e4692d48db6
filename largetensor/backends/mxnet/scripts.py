"""How a script that reproduces a failure makes and reads MXNet's arrays."""

from collections.abc import Callable
from typing import Any

import mxnet as mx

from largetensor.backends.capabilities.scripts import ScriptSupport
from largetensor.backends.spelling import Spelling
from largetensor.model.dtypes import DType

_PULL_BACK = """\
def pull_back(function, inputs, cotangents):
    for x in inputs:
        x.attach_grad()
    with mxnet.autograd.record(train_mode=False):
        outputs = function(*inputs)
    mxnet.autograd.backward(outputs, cotangents, train_mode=False)
    return [x.grad for x in inputs]"""


class MXNetScripts(ScriptSupport):
    def spelling(self, dtype: DType | None = None) -> Spelling:
        return Spelling(
            ("os", "mxnet"),
            ('os.environ.setdefault("MXNET_CPU_MEM_POOL_TYPE", "Unpooled")',),
            f"mxnet.{self.name.removeprefix('mxnet_')}.array({{0}}, dtype={{0}}.dtype)",
            copies=True,
            finish="mxnet.nd.waitall()",
            to_numpy='{0}.asnumpy() if hasattr({0}, "asnumpy") else {0}',
            pull_back=_PULL_BACK,
            copies_back=True,
            stages=self.name == "mxnet_np",
        )

    def expression_for(self, value: Any, to_source: Callable[[Any], str]) -> str | None:
        # The operators of `mx.nd` are generated: they have no source, and name no real module.
        name = getattr(value, "__name__", "")
        if getattr(mx.nd, name, None) is value:
            return f"{to_source(mx)}.nd.{name}"
        return None

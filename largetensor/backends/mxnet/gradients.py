"""Gradients by MXNet's autograd."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mxnet as mx

from largetensor.backends.capabilities.gradients import GradientSupport, Pullback, call_with


def _is_recorded(output: Any) -> bool:
    try:
        mx.autograd.get_symbol(output)
    except mx.MXNetError:
        return False
    return True


class MXNetGradients(GradientSupport):
    has_gradients = True

    def vjp(
        self,
        fn: Callable[..., Any],
        inputs: Sequence[Any],
        wrt: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
    ) -> tuple[list[Any], Pullback]:
        leaves = {id(each): each.detach() for each in wrt}
        for leaf in leaves.values():
            leaf.attach_grad()
        is_training = mx.autograd.is_training()  # as in the call whose gradient this is
        with mx.autograd.record(train_mode=is_training):
            outputs = call_with(fn, inputs, kwargs, wrt, [leaves[id(each)] for each in wrt])
            # An input that is handed back as it is has left no record.
            own = set(map(id, leaves.values()))
            outputs = [each.reshape(each.shape) if id(each) in own else each for each in outputs]
        self.finish()

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            pairs = [
                (output, cotangent)
                for output, cotangent in zip(outputs, cotangents, strict=True)
                if cotangent is not None and _is_recorded(output)
            ]
            if pairs and wrt:
                heads, seeds = map(list, zip(*pairs, strict=True))
                mx.autograd.backward(heads, seeds, train_mode=is_training)
            self.finish()
            return [leaves[id(each)].grad for each in wrt]

        return outputs, pullback

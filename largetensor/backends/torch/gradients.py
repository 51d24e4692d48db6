"""Gradients by PyTorch's autograd."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from largetensor.backends.capabilities.gradients import GradientSupport, Pullback, call_with


def _intermediate(leaf: Any) -> Any:
    """The same memory one step into the graph, since autograd forbids overwriting a leaf."""
    methods = {
        "forward": staticmethod(lambda _, tensor: tensor.data),
        "backward": staticmethod(lambda _, gradient: gradient),
    }
    alias: Any = type("Alias", (torch.autograd.Function,), methods)
    return alias.apply(leaf)


class TorchGradients(GradientSupport):
    has_gradients = True
    call_with_parameters = "torch.func.functional_call({fn}, {parameters}, {args}, {kwargs})"

    def vjp(
        self,
        fn: Callable[..., Any],
        inputs: Sequence[Any],
        wrt: Sequence[Any],
        kwargs: Mapping[str, Any] | None = None,
    ) -> tuple[list[Any], Pullback]:
        leaves = {id(each): each.detach().requires_grad_() for each in wrt}
        with torch.enable_grad():
            aliases = {key: _intermediate(leaf) for key, leaf in leaves.items()}
            outputs = call_with(fn, inputs, kwargs, wrt, [aliases[id(each)] for each in wrt])

        def pullback(cotangents: Sequence[Any]) -> list[Any]:
            pairs = [
                (output, cotangent)
                for output, cotangent in zip(outputs, cotangents, strict=True)
                if cotangent is not None and self.requires_grad(output)
            ]
            found: Sequence[Any] = [None] * len(wrt)
            if pairs and wrt:
                roots, seeds = zip(*pairs, strict=True)
                sources = [leaves[id(each)] for each in wrt]
                found = torch.autograd.grad(roots, sources, seeds, allow_unused=True)
            return [
                each.new_zeros(()).expand(each.shape) if gradient is None else gradient
                for each, gradient in zip(wrt, found, strict=True)
            ]

        return outputs, pullback

    def parameters_of(self, fn: Any) -> dict[str, Any]:
        is_plain = isinstance(fn, torch.nn.Module) and not isinstance(fn, torch.jit.ScriptModule)
        return dict(fn.named_parameters()) if is_plain else {}

    def requiring_grad(self, value: Any) -> Any:
        with torch.enable_grad():
            return _intermediate(value.detach().requires_grad_())

    def requires_grad(self, value: Any) -> bool:
        return isinstance(value, torch.Tensor) and value.requires_grad

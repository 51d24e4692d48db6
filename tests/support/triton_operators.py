"""Launchers behind PyTorch operators, which a worker registers by importing this module."""

import planted_triton
import torch


@torch.library.custom_op("largetensor_tests::negate", mutates_args=())
def negate(x: torch.Tensor, wide: bool) -> torch.Tensor:
    return planted_triton.negate(x, wide)


@torch.library.custom_op("largetensor_tests::greatest", mutates_args=())
def greatest(x: torch.Tensor, in_numpy: bool) -> torch.Tensor:
    negated = planted_triton.negate(x, True)
    return torch.tensor(negated.numpy().max()) if in_numpy else negated.max()

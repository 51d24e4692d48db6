"""A fused cross-entropy that overwrites its logits with their gradient, to save a second buffer.

The twin computes `row * classes` in int32, as a Triton kernel does with its program id.
"""

import torch

import largetensor as lt

CLASSES = 128_256
BLOCK = 16  # rows


class FusedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, logits, targets, offset_dtype):
        rows, classes = logits.shape
        flat, total = logits.detach().view(-1), 0.0
        starts = torch.arange(0, rows, BLOCK, dtype=offset_dtype) * classes
        for start, wanted in zip(starts.tolist(), targets.split(BLOCK), strict=True):
            block = flat[start : start + len(wanted) * classes].view(-1, classes)
            wide = torch.promote_types(block.dtype, torch.float32)
            logs, places = block.log_softmax(1, wide), (torch.arange(len(wanted)), wanted)
            total -= float(logs[places].sum())
            gradient = logs.exp_()
            gradient[places] -= 1
            block.copy_(gradient)
        ctx.save_for_backward(flat.view(rows, classes))
        return gradient.new_tensor(total / rows)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx, loss_gradient):
        (gradient,) = ctx.saved_tensors
        return gradient * (loss_gradient / len(gradient)), None, None


def cross_entropy(logits, targets):
    return FusedCrossEntropy.apply(logits, targets, torch.int64)


def faulty_cross_entropy(logits, targets):
    return FusedCrossEntropy.apply(logits, targets, torch.int32)


def plain_loss(logits, targets):
    return torch.nn.functional.cross_entropy(logits.float(), targets)


def check(kernel, **options):
    logits = lt.virtual((lt.N, CLASSES), "bfloat16")
    targets = lt.virtual((lt.N,), "int64", lt.integers(0, CLASSES))
    how = {"reference": plain_loss, "combine": "mean", "scratch": [0], "backend": "torch"}
    return lt.check(kernel, logits, targets, **how, backward=True, **options)


if __name__ == "__main__":
    print(check(cross_entropy).verdict)
    try:
        check(faulty_cross_entropy)
    except lt.CheckFailed as failure:
        print(failure)

from bug import Bug

TORCH = "torch==2.13.0"


def doubled(x):
    import torch

    return torch.nn.functional.interpolate(x, size=2 * x.shape[-1], mode="nearest")


def doubles_each(count):
    import torch

    x = (torch.arange(count, dtype=torch.int32) % 3).float().view(1, 1, -1)
    return torch.equal(doubled(x)[..., -64:], x[..., -32:].repeat_interleave(2, -1))


def check_interpolate(lt):
    x = lt.virtual((1, 1, lt.N), "float32")
    return lt.check(doubled, x, backend="torch", boundaries=[2**24])


def median_of_twos(count):
    import torch

    return torch.full((count,), 2.0).quantile(0.5) == 2


def check_quantile(lt):
    x, options = lt.virtual((lt.N,), "float32"), {"backend": "torch", "boundaries": [2**24]}
    return lt.check(lambda x: x.quantile(1.0), x, expect=lambda x: x.max(), **options)


def small_interpolation():
    import torch

    return doubled, (torch.arange(1000) % 3).float().view(1, 1, -1)


def small_quantile():
    import torch

    return torch.quantile, torch.full((1000,), 2.0), 0.5


BUGS = {
    "torch-interpolate": Bug(
        *(TORCH, doubles_each, 2**24 + 2**12, check_interpolate, "wrong", "first wrong element"),
        case="interpolate-long_axis+limits-float32-torch torch",
        example=small_interpolation,
    ),
    "torch-quantile": Bug(
        *(TORCH, median_of_twos, 2**24 + 2, check_quantile, "refused", "too large"),
        case="quantile-flat+limits-float32-torch torch",
        example=small_quantile,
    ),
}

"""A kernel as a PyTorch custom operator. Tensors go in and out without a copy."""

import torch

import tunesmith as ts

kernel = ts.compile(ts.ops.layer_norm(128, 768))


@torch.library.custom_op("example::layer_norm", mutates_args=())
def layer_norm(x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(x.shape)
    kernel(x.detach(), scale.detach(), shift.detach(), out=out)
    return out


@layer_norm.register_fake
def _(x, scale, shift):
    return x.new_empty(x.shape)


x, scale, shift = torch.randn(128, 768), torch.randn(768), torch.randn(768)
torch.library.opcheck(layer_norm, (x, scale, shift))
torch.testing.assert_close(layer_norm(x, scale, shift), torch.layer_norm(x, (768,), scale, shift))
print("it matches torch.layer_norm")

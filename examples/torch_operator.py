"""A kernel as a PyTorch custom operator. Tensors go in and out without a copy."""

import torch

import tunesmith as ts

ROWS, WIDTH = 128, 768
kernel = ts.compile(ts.ops.layer_norm(ROWS, WIDTH))


@torch.library.custom_op("example::layer_norm", mutates_args=())
def layer_norm(x: torch.Tensor, scale: torch.Tensor, shift: torch.Tensor) -> torch.Tensor:
    out = x.new_empty(x.shape)
    kernel(x.detach(), scale.detach(), shift.detach(), out=out)
    return out


@layer_norm.register_fake
def _(x, scale, shift):
    return x.new_empty(x.shape)


# With parameters among the arguments, `torch.compile` traces the gradient too.
def save(ctx, inputs, output):
    ctx.save_for_backward(*inputs[:2])


def backward(ctx, grad):
    x, scale = ctx.saved_tensors
    variance, mean = torch.var_mean(x, dim=1, correction=0, keepdim=True)
    inverse = torch.rsqrt(variance + 1e-5)
    normal, scaled = (x - mean) * inverse, grad * scale
    centred = scaled - scaled.mean(1, keepdim=True)
    x_grad = inverse * (centred - normal * (scaled * normal).mean(1, keepdim=True))
    return x_grad, (grad * normal).sum(0), grad.sum(0)


layer_norm.register_autograd(backward, setup_context=save)

torch.manual_seed(0)
x, grad = torch.randn(ROWS, WIDTH, requires_grad=True), torch.randn(ROWS, WIDTH)
scale, shift = torch.nn.Parameter(torch.randn(WIDTH)), torch.nn.Parameter(torch.randn(WIDTH))
arguments = x, scale, shift
torch.library.opcheck(layer_norm, arguments)

# The default backend works too, but needs a C++ compiler.
compiled = torch.compile(lambda *args: layer_norm(*args), backend="aot_eager", fullgraph=True)
ours, theirs = compiled(*arguments), torch.layer_norm(x, (WIDTH,), scale, shift)
torch.testing.assert_close(ours, theirs)
gradients = (torch.autograd.grad(y, arguments, grad) for y in (ours, theirs))
torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-4)
print("it matches torch.layer_norm under torch.compile, and so do its gradients")

"""What a Triton library's suite compares: fused kernels against PyTorch, for norms, losses and their gradients.

Each kernel takes the number of programs that share its work, as a card's number of SMs decides. That changes only the
order of its sums, so no target may differ.
"""

import torch
from torch.nn import functional


def _summed(values, axis, programs):
    parts = values.tensor_split(min(programs, values.shape[axis]), axis)
    return torch.stack([part.sum(axis, keepdim=True) for part in reversed(parts)]).sum(0)


def _with_gradients(function, upstream, *inputs):
    inputs = [each.clone().requires_grad_() for each in inputs]
    out = function(*inputs)
    return [out.detach(), *torch.autograd.grad(out, inputs, upstream)]


def _norm(draw, rows, width, *, centred):
    x, weight, upstream = draw(rows, width), draw(width), draw(rows, width)

    def reference(x, weight):
        if centred:
            return functional.layer_norm(x, (width,), weight, eps=1e-6)
        return weight * functional.rms_norm(x.float(), (width,), eps=1e-6).to(x.dtype)

    def kernel(programs):
        def mean(values):
            return _summed(values, 1, programs) / width

        values, scaled = x.float(), upstream.float() * weight.float()
        values = values - mean(values) if centred else values
        inverse = (mean(values * values) + 1e-6).rsqrt()
        normed = values * inverse
        slope = (scaled - normed * mean(normed * scaled) - (mean(scaled) if centred else 0)) * inverse
        stored = normed if centred else normed.to(x.dtype).float()
        return stored * weight, slope, _summed(upstream * stored, 0, programs)[0]

    return _with_gradients(reference, upstream, x, weight), kernel


def rms_norm(draw, rows, width):
    return _norm(draw, rows, width, centred=False)


def layer_norm(draw, rows, width):
    return _norm(draw, rows, width, centred=True)


def softmax(draw, rows, width):
    x, upstream = draw(rows, width), draw(rows, width)

    def kernel(programs):
        powers = (x.float() - x.float().amax(1, keepdim=True)).exp()
        out = (powers / _summed(powers, 1, programs)).to(x.dtype).float()
        return out, out * (upstream - _summed(out * upstream, 1, programs))

    return _with_gradients(lambda x: x.softmax(1), upstream, x), kernel


def _cross_entropy(draw, rows, width, sharpness):
    """Every fifth row is ignored. With sharp logits half the rows are confident, and their gradient cancels."""
    hidden, weight = draw(rows, 32), draw(width, 32) * (sharpness / 32**0.5)
    logits = hidden @ weight.T
    targets = torch.where(torch.arange(rows) % 2 == 0, logits.argmax(1), draw(rows, width).argmax(1))
    kept = torch.arange(rows) % 5 != 4
    labels = torch.where(kept, targets, -100)
    loss, slope = _with_gradients(lambda x: functional.cross_entropy(x.float(), labels), None, logits)

    def kernel(programs):
        shifted = logits.float() - logits.float().amax(1, keepdim=True)
        total = _summed(shifted.exp(), 1, programs)
        chosen, share = functional.one_hot(targets, width), kept[:, None] / kept.sum()
        losses = (total.log() - (shifted * chosen).sum(1, keepdim=True)) * share
        ours = ((shifted.exp() / total - chosen) * share).to(logits.dtype)
        return _summed(losses, 0, programs)[0, 0], ours, ours @ weight, ours.T @ hidden

    return [loss, slope, slope @ weight, slope.T @ hidden], kernel


def cross_entropy(draw, rows, width):
    return _cross_entropy(draw, rows, width, 1)


def sharp_cross_entropy(draw, rows, width):
    return _cross_entropy(draw, rows, width, 10)


KERNELS = rms_norm, layer_norm, softmax, cross_entropy, sharp_cross_entropy


def comparisons(make, dtype, shape, seed, programs):
    """For each number of programs, the list of `(output, reference)` that the test would compare."""
    generator = torch.Generator().manual_seed(seed)
    references, kernel = make(lambda *size: torch.randn(size, generator=generator).to(dtype), *shape)
    return [
        [
            (out.to(reference.dtype), reference)
            for out, reference in zip(kernel(count), references, strict=True)
        ]
        for count in programs
    ]

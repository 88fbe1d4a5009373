import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from hpcxai.learn import convolution, winograd
from hpcxai.learn.batch_norm import BatchNorm


def close(actual, expected):
    torch.testing.assert_close(actual.double(), expected, rtol=0, atol=2e-5 * float(expected.abs().max()))


@pytest.mark.parametrize("form", ["direct", "pairs", "winograd"])
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    batch=st.integers(1, 3),
    channels=st.tuples(*[st.sampled_from([1, 3, 8, 16, 19])] * 2),
    shape=st.tuples(st.sampled_from([2, 6, 13, 71]), st.integers(1, 9), st.integers(1, 5)),
    wraps=st.tuples(st.booleans(), st.booleans()),
)
def test_every_form_equals_a_padded_convolution_in_float64(form, batch, channels, shape, wraps):
    torch.manual_seed(0)
    kernel = (3, 3 if shape[1] > 1 else 1, 3)
    periodic = (wraps[0] and kernel[1] == 1, wraps[0] and kernel[1] == 3, wraps[1] or form == "pairs")
    x = torch.randn(batch, channels[1], *shape[:2], 2 * shape[2] + (form != "pairs") * batch)
    weight, bias = torch.randn(*channels, *kernel), torch.randn(channels[0])
    exact = [tensor.double().requires_grad_() for tensor in (x, weight)]
    padded = F.pad(exact[0], [int(p) for p in periodic[::-1] for _ in "ab"], "circular")
    zeros = [int(size == 3 and not p) for size, p in zip(kernel, periodic, strict=True)]
    expected = F.conv3d(padded, exact[1], bias.double(), padding=zeros)
    gradient = torch.randn(expected.shape)
    by_x, by_weight = torch.autograd.grad(expected, exact, gradient.double())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(convolution, "_in_pairs", lambda *_: form == "pairs")
        patch.setattr(winograd, "pays", lambda *_: form == "winograd")
        ours = convolution.Kernel(weight, bias, periodic)
        close(ours.convolve(x), expected.detach())
        close(ours.adjoint().convolve(gradient), by_x)
        close(convolution.weight_gradient(x, gradient, weight.shape, periodic), by_weight)


@pytest.mark.parametrize("shape", [(2, 8, 6, 4, 8), (3, 5, 7, 1, 3), (2, 300, 2, 2, 2)])
def test_batch_norm_equals_torchs(shape):
    torch.manual_seed(0)
    x, gradient = 3 + torch.randn(shape), torch.randn(shape)
    ours, theirs = BatchNorm(shape[1]), torch.nn.BatchNorm3d(shape[1]).double()
    ours.of_all_ranks = lambda sums: sums
    torch.nn.init.normal_(ours.weight)
    theirs.load_state_dict(ours.state_dict())
    results = []
    for norm in (ours, theirs):
        given = x.to(norm.weight.dtype).requires_grad_()
        output = norm(given)
        gradients = torch.autograd.grad(output, [given, *norm.parameters()], gradient.to(output))
        results.append([output.detach(), *gradients, norm.running_mean, norm.running_var])
    for actual, expected in zip(*results, strict=True):
        close(actual, expected)

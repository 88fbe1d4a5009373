import copy

import pytest
import torch

from hpcxai.learn.optimizers import MOMENTUM, Muon, orthogonalised


@pytest.mark.parametrize("shape", [(8, 81), (40, 18), (1, 27)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    torch.manual_seed(0)
    matrix = 1e-3 * torch.randn(shape)
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    core = left.T @ orthogonalised(matrix) @ right.T
    torch.testing.assert_close(core, core.diag().diag(), atol=1e-4, rtol=0)
    assert ((core.diag() > 0.65) & (core.diag() < 1.25)).all()
    assert not orthogonalised(0 * matrix).any()


@pytest.mark.parametrize(("inputs", "outputs"), [(4, 8), (1, 60)])
def test_muon_moves_kernels_as_torchs_does_and_the_bias_as_adamw(inputs, outputs):
    torch.manual_seed(0)
    layer = torch.nn.Conv3d(inputs, outputs, 3)
    start = layer.weight.detach().flatten(1).clone()
    matrix, bias, ours = start.clone(), copy.deepcopy(layer.bias), Muon(layer, 0.05, 100)
    theirs = torch.optim.Muon([matrix], 0.05, ours.decay, MOMENTUM), torch.optim.AdamW([bias], 0.05)
    for _ in range(4):
        matrix.grad, bias.grad = torch.randn_like(matrix), torch.randn_like(bias)
        layer.weight.grad, layer.bias.grad = matrix.grad.view_as(layer.weight).clone(), bias.grad.clone()
        for optimizer in (ours, *theirs):
            optimizer.step()
    assert (layer.weight.flatten(1) - matrix).norm() < 0.03 * (matrix - start).norm()  # Theirs rounds to bfloat16.
    torch.testing.assert_close(layer.bias, bias)

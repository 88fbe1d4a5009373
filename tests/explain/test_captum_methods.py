import numpy as np
import pytest
import torch
from torch import nn

import hpcxai as hx


def test_grad_cam_equals_equations_8_and_9_by_hand():
    """A¹ = x and A² = −2x + 3; y¹ = 2A¹ + A² and y² = −A¹ + 0.5A². The region is half of the four cells."""
    model = nn.Sequential(nn.Conv2d(1, 2, 1), nn.Conv2d(2, 2, 1, bias=False))
    weights = {"0.weight": [1.0, -2], "0.bias": [0.0, 3], "1.weight": [2.0, 1, -1, 0.5]}
    model.load_state_dict({k: torch.tensor(v).view_as(model.state_dict()[k]) for k, v in weights.items()})
    x, region = np.array([[[0, 1], [2, -1.0]]]), np.array([[1, 1], [0, 0]])
    # α is half of each weight, so L¹ = (2x − 2x + 3)/2 and L² = (−x − x + 1.5)/2.
    signed = [[[1.5, 1.5], [1.5, 1.5]], [[0.75, -0.25], [-1.25, 1.75]]]
    np.testing.assert_allclose(hx.grad_cam(model, x, "0", region=region, signed=True).values, signed)
    np.testing.assert_allclose(hx.grad_cam(model, x, model[0], region=region).values, np.maximum(signed, 0))
    np.testing.assert_allclose(hx.grad_cam(model, x, "0", signed=True).values, 2 * np.array(signed))


def test_grad_cam_in_3d_averages_over_the_feature_map_and_resizes():
    model = nn.Sequential(nn.AvgPool3d(2), nn.Upsample(scale_factor=2))
    x = np.ones((1, 4, 2, 6), np.float32) * np.float32([1, 1, 3, 3])[:, None, None]
    result = hx.grad_cam(model, x, "0")
    np.testing.assert_allclose(result.values[0, :, 1, 4], 8 * np.array([1, 1.5, 2.5, 3]))
    assert not result.standard_error.any()


@pytest.fixture
def case():
    torch.manual_seed(0)
    network = hx.UNet(2, 2, ("open", "flat", "open"), width=4, levels=2, pooling="max").eval()
    return network, torch.randn(2, 7, 1, 9), torch.randn(2, 7, 1, 9)


def test_adapter_agrees_with_our_gradient_shap(case):
    ours = hx.gradient_shap(*case, samples=512).values
    exact = hx.captum_attribution("IntegratedGradients", *case, n_steps=256).values
    assert np.linalg.norm(exact - ours) < 0.01 * np.linalg.norm(ours)
    sampled, again = (hx.captum_attribution("GradientShap", *case, repeats=16, n_samples=4) for _ in range(2))
    np.testing.assert_array_equal(sampled.values, again.values)
    assert np.linalg.norm(sampled.values - exact) < 3 * np.linalg.norm(sampled.standard_error)
    fewer = hx.captum_attribution("GradientShap", *case, repeats=16, n_samples=1)
    assert 1.3 < fewer.relative_error / sampled.relative_error < 3


@pytest.mark.filterwarnings("ignore:Setting")
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("Saliency", {}),
        ("DeepLift", {}),
        ("GuidedBackprop", {}),
        ("Saliency", {"nt_samples": 3, "stdevs": 0.1}),
        ("IntegratedGradients", {"n_steps": 4, "return_convergence_delta": True}),
        ("Occlusion", {"sliding_window_shapes": [2, 3, 1, 3], "strides": [2, 3, 1, 3]}),
        ("LayerGradientXActivation", {"layer": "bottleneck"}),
    ],
)
def test_adapter_runs_other_methods(case, method, options):
    values = hx.captum_attribution(method, *case, **options).values
    assert values.shape[1:] == (7, 1, 9)
    assert values.std() > 0


@pytest.mark.filterwarnings("ignore:Setting")
@pytest.mark.parametrize("method", ["DeepLift", "IntegratedGradients"])
def test_values_add_up_from_captums_own_baselines_keyword(method):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))
    x, baseline, target = torch.randn(4), torch.randn(4), torch.randn(2)
    change = ((model(x) - target) ** 2).mean() - ((model(baseline) - target) ** 2).mean()
    values = hx.captum_attribution(method, model, x, target, baselines=baseline[None]).values
    assert values.sum() == pytest.approx(change.item(), rel=0.03)


def test_wrong_names_get_a_suggestion(case):
    with pytest.raises(hx.UserError, match="Did you mean Saliency"):
        hx.captum_attribution("saliancy", *case)
    with pytest.raises(hx.UserError, match="Did you mean bottleneck"):
        hx.grad_cam(*case[:2], "botleneck")
    with pytest.raises(hx.UserError, match="Occlusion refused its arguments"):
        hx.captum_attribution("Occlusion", *case)

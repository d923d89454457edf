import pytest
import torch

from tabiya.learn.networks.linear import Linear
from tabiya.learn.optimisers import AdamW


@pytest.mark.parametrize("rectify", [False, True])
def test_a_linear_layer_as_a_convolution_has_the_same_outputs_and_gradients(rectify):
    torch.manual_seed(0)
    layer, inputs = Linear(24, 40), torch.randn(7, 3, 24, requires_grad=True)
    plain = inputs.transpose(0, 1) @ layer.weight.T + layer.bias
    results = [
        (outputs, *torch.autograd.grad(outputs.sin().sum(), [inputs, *layer.parameters()]))
        for outputs in (
            layer.convolve(inputs.transpose(0, 1), rectify),
            plain.relu() if rectify else plain,
        )
    ]
    torch.testing.assert_close(*results)


def test_adamw_moves_weights_as_torchs_does_and_spares_those_with_no_gradient():
    torch.manual_seed(0)
    ours, theirs = ([torch.ones(4, 3), torch.ones(2)] for _ in range(2))
    method, reference = AdamW(ours, 0.1, 0.01), torch.optim.AdamW(theirs, 0.1, (0.9, 0.98))
    for _ in range(5):
        ours[0].grad = theirs[0].grad = torch.randn(4, 3)
        method.step(0.1)
        reference.step()
    torch.testing.assert_close(ours, theirs)

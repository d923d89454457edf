"""A linear layer that gets the whole of an AMD processor in fp32."""

from contextlib import suppress
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

_FEWEST_PRODUCTS = 1 << 24  # below this, oneDNN's fixed cost takes the gain


def _is_amd_with_avx512() -> bool:
    with suppress(OSError), Path("/proc/cpuinfo").open() as about:
        return (
            "AuthenticAMD" in about.read(200)
            and torch.backends.cpu.get_cpu_capability() == "AVX512"
        )
    return False


_MKL_IS_SLOW = _is_amd_with_avx512()


class Linear(nn.Linear):
    """torch leaves fp32 products to MKL, at half that processor's rate, but not convolutions."""

    def forward(self, inputs: Tensor, rectify: bool = False) -> Tensor:
        in_fp32 = inputs.is_cpu and not torch.is_autocast_enabled("cpu")
        if _MKL_IS_SLOW and in_fp32 and inputs.numel() * self.out_features >= _FEWEST_PRODUCTS:
            return self.convolve(inputs, rectify)
        outputs = super().forward(inputs)
        return outputs.relu_() if rectify else outputs

    def convolve(self, inputs: Tensor, rectify: bool) -> Tensor:
        columns = inputs.reshape(len(inputs), -1, 1, self.in_features).permute(0, 3, 1, 2)
        # The dilation changes nothing, but without it one thread would not use oneDNN.
        outputs = functional.conv2d(
            columns, self.weight[..., None, None], self.bias, dilation=(1, 2)
        )
        outputs = outputs.relu_() if rectify else outputs  # on a view, its gradient would be copied
        return outputs.permute(0, 2, 3, 1).reshape(*inputs.shape[:-1], -1)

"""The stand-in for an accelerator: a vLLM hardware plugin, as vLLM-Ascend is one.

vLLM's wheel has kernels only for CUDA. This plugin runs the engine's own CPU worker and model
runner, and supplies in PyTorch the kernels that they would have had compiled for the device.
"""


def plugin():
    return "torch_device.TorchPlatform"

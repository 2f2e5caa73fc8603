"""What a plug-in needs to add a device. docs/extending.md has an example."""

from graphport import targets
from graphport.ops.cost import Cost
from graphport.ops.device import Device

__all__ = ["Cost", "Device", "add_device"]


def add_device(target: str, device: Device) -> None:
    """Let `--device` choose this device for `onnx` or `tflite`."""
    targets.named(target).devices[device.name] = device

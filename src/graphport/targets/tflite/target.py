"""The target."""

from graphport.formats import tflite
from graphport.targets import Target
from graphport.targets.tflite import stages, writer
from graphport.targets.tflite.devices.cpu import CPU

TARGET = Target(
    ".tflite",
    "tflite",
    {CPU.name: CPU},
    stages.stages,
    stages.STEPS,
    writer.write,
    lowers=True,
    check_installed=tflite.schema,
    delegation=writer.delegation,
)

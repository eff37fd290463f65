"""CIFAR-10 with 250 labels, in minutes on a CPU.

python -m jclfp.main --config=configs/cifar10_250_cpu.py
"""

from ml_collections import ConfigDict

from jclfp.config import presets


def get_config() -> ConfigDict:
    return presets.small("cifar10", num_labels=250, steps=2000, network="conv-32-64-128")

"""MNIST with 40 labels, in minutes on a CPU.

python -m jclfp.main --config=configs/mnist_40_cpu.py
"""

from ml_collections import ConfigDict

from jclfp.config import presets


def get_config() -> ConfigDict:
    return presets.small("mnist", num_labels=40, steps=3000, network="conv-16-32-64")

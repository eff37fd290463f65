"""CIFAR-10 with 250 labels. The CLFP paper reports 94.85% (Table 1).

python -m jclfp.main --config=configs/cifar10_250.py
"""

from ml_collections import ConfigDict

from jclfp.config import presets


def get_config() -> ConfigDict:
    return presets.paper("cifar10", num_labels=250)

"""CIFAR-10 with 40 labels. The CLFP paper reports 94.91% (Table 1).

python -m jclfp.main --config=configs/cifar10_40.py
"""

from ml_collections import ConfigDict

from jclfp.config import presets


def get_config() -> ConfigDict:
    return presets.paper("cifar10", num_labels=40)

"""CIFAR-10 with 1,000 labels. The CLFP paper reports 95.17% (Table 1).

python -m jclfp.main --config=configs/cifar10_1000.py
"""

from ml_collections import ConfigDict

from jclfp.config import presets


def get_config() -> ConfigDict:
    return presets.paper("cifar10", num_labels=1000)

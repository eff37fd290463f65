"""CIFAR-10 with 4,000 labels. The CLFP paper reports 95.50% (Table 1).

python -m jclfp.main --config=configs/cifar10_4000.py
"""

from ml_collections import ConfigDict

from jclfp.config import presets


def get_config() -> ConfigDict:
    return presets.paper("cifar10", num_labels=4000)

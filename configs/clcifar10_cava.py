"""CLCIFAR-10, with crowd workers' complementary labels: a column of the CAVA paper's Table 1.

python -m jclfp.main --config=configs/clcifar10_cava.py
"""

from ml_collections import ConfigDict

from jclfp.config import presets


def get_config() -> ConfigDict:
    return presets.cava_paper("clcifar10", num_labels=2000, pool_size=50_000, cut=0.05)

"""SVHN with 1,000 labels. The CLFP paper reports 97.84% (Table 3).

python -m jclfp.main --config=configs/svhn_1000.py
"""

from ml_collections import ConfigDict

from jclfp.config import presets


def get_config() -> ConfigDict:
    return presets.paper("svhn", num_labels=1000)

"""SVHN with 40 labels. The CLFP paper reports 97.13% (Table 3).

python -m jclfp.main --config=configs/svhn_40.py
"""

from ml_collections import ConfigDict

from jclfp.config import presets


def get_config() -> ConfigDict:
    return presets.paper("svhn", num_labels=40)

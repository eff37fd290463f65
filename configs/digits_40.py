"""The quick start: scikit-learn's 8 x 8 digits with 40 labels, offline, in about a minute on a CPU.

python -m jclfp.main --config=configs/digits_40.py
"""

from ml_collections import ConfigDict

from jclfp.config import presets


def get_config() -> ConfigDict:
    return presets.small("digits", num_labels=40, steps=1000, network="conv-32-64")

"""STL-10 with 1,000 labels. The CLFP paper reports 92.58% (Table 2).

python -m jclfp.main --config=configs/stl10_1000.py
"""

from ml_collections import ConfigDict

from jclfp.config import presets


def get_config() -> ConfigDict:
    return presets.paper("stl10", num_labels=1000)

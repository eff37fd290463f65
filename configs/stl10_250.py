"""STL-10 with 250 labels. The CLFP paper reports 91.27% (Table 2).

python -m jclfp.main --config=configs/stl10_250.py
"""

from ml_collections import ConfigDict

from jclfp.config import presets


def get_config() -> ConfigDict:
    return presets.paper("stl10", num_labels=250)

"""Every adaptation of the OpenMMLab packages. Importing this module applies them.

No toolbox is imported here: each is adapted when something else first imports it.
"""

from .additions import apply_additions
from .mmcv_ops import install_operator_stand_ins
from .toolboxes import adapt_toolbox_imports

install_operator_stand_ins()
adapt_toolbox_imports()
apply_additions()

"""What the commands do, as functions."""

from mmfractal import compat  # noqa: F401
from mmfractal.tasks.change.prediction import predict_pairs
from mmfractal.tasks.change.scenes import predict_change

from .config import load_config
from .convert import convert_changemamba, convert_vmamba
from .data_check import check_data
from .exporting import export
from .model import load_model
from .prediction import predict
from .resolution_sweep import sweep
from .training import evaluate, train

__all__ = [
    "check_data",
    "convert_changemamba",
    "convert_vmamba",
    "evaluate",
    "export",
    "load_config",
    "load_model",
    "predict",
    "predict_change",
    "predict_pairs",
    "sweep",
    "train",
]

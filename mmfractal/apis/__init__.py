"""What the commands do, as functions."""

from mmfractal import compat  # noqa: F401

from .config import load_config
from .convert import convert_changemamba, convert_vmamba
from .data_check import check_data
from .distillation import distill
from .exporting import export
from .model import load_model
from .prediction import predict, predict_change, predict_pairs
from .resolution_sweep import sweep
from .training import evaluate, train

__all__ = [
    "check_data",
    "convert_changemamba",
    "convert_vmamba",
    "distill",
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

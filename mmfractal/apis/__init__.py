"""What the commands do, as functions."""

from .config import load_config
from .convert import convert_vmamba
from .model import load_model
from .prediction import predict
from .training import evaluate, train

__all__ = ["convert_vmamba", "evaluate", "load_config", "load_model", "predict", "train"]

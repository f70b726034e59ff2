"""What ``mmfractal doctor`` reports. It must run where the OpenMMLab packages do not import."""

import platform
from importlib import import_module

import torch

from . import __version__
from .compat.mmcv_ops import has_compiled_operators
from .errors import HEADLESS_OPENCV
from .ops.diagnosis import Finding, diagnose_scan
from .utils.torch_release import UPGRADE, has_safe_reader

# The module whose import shows that a package works, and the name that pip knows it by.
_PACKAGES = {
    "torchvision": "torchvision",
    "cv2": "opencv-python-headless",
    "mmengine": "mmengine",
    "mmcv": "mmcv-lite==2.1.0",
    "mmpretrain.models": "mmpretrain",
    "mmdet.models": "mmdet",
    "mmseg.models": "mmsegmentation ftfy regex",
    "pycocotools.mask": "pycocotools",
}


def diagnose() -> list[Finding]:
    packages = [_package(module, requirement) for module, requirement in _PACKAGES.items()]
    return [_versions(), *packages, _operators(), *diagnose_scan()]


def _versions() -> Finding:
    versions = f"{__version__}, Python {platform.python_version()}, torch {torch.__version__}"
    if has_safe_reader():
        return Finding("mmfractal", versions, True)
    return Finding("mmfractal", f"{versions}, which cannot open weights safely", False, UPGRADE)


def _package(module: str, requirement: str) -> Finding:
    name = module.partition(".")[0]
    try:
        import_module(module)
    except Exception as error:  # a broken installation fails in many ways
        fix = HEADLESS_OPENCV if "libGL" in str(error) else f"pip install {requirement}"
        return Finding(name, f"{type(error).__name__}: {error}", False, fix)
    return Finding(name, getattr(import_module(name), "__version__", "installed"), True)


def _operators() -> Finding:
    source = "compiled mmcv" if has_compiled_operators() else "torchvision"
    return Finding("NMS, RoIAlign", f"from {source}", True)

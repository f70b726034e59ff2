"""Released weights, whose names serve wherever a checkpoint does."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from mmfractal.nn import ARCHITECTURES

from .vmamba_tensors import VARIANT

_VMAMBA = "https://github.com/MzeroMiko/VMamba/releases/download/"
_CHANGEMAMBA = "https://zenodo.org/records/14037769/files/"
_SWIN = "https://huggingface.co/timm/swin_tiny_patch4_window7_224.ms_in1k/resolve/main/"
_SIZES = ARCHITECTURES | {
    "tiny-r2": {"embed_dims": 96, "depths": (2, 2, 5, 2), "ssm_ratio": 2.0},
    "changemamba-tiny": {"embed_dims": 96, "depths": (2, 2, 4, 2), "ssm_ratio": 2.0},
}
_PAPER = {"curve": "hilbert", "fhsc": "hilbert", "rope": "fractal", "d_state": 6}
CLASS_HEAD = "head.fc."
_CLASSIFIER, _DETECTOR = ("classification", CLASS_HEAD), ("detection", "roi_head.")
_SEGMENTOR = "segmentation", "decode_head.psp_modules."
# Size, file and top-1.
_CLASSIFIERS = [
    ("tiny", "vssm1_tiny_0230s_ckpt_epoch_264", 82.6),
    ("tiny-r2", "vssm_tiny_0230_ckpt_epoch_262", 82.5),
    ("small", "vssm_small_0229_ckpt_epoch_222", 83.6),
    ("base", "vssm_base_0229_ckpt_epoch_237", 83.9),
]
# Size, schedule, the file's ending, box AP and mask AP.
_DETECTORS = [
    ("tiny", "", "s_epoch_12", 47.3, 42.7),
    ("tiny", "-3x", "ms_3x_s_epoch_31", 48.8, 43.7),
    ("small", "", "epoch_11", 48.7, 43.7),
    ("small", "-3x", "ms_3x_epoch_32", 49.9, 44.2),
    ("base", "", "epoch_11", 49.2, 44.1),
]
# Size, the file's ending and mIoU.
_SEGMENTORS = [
    ("tiny", "s_iter_160000", 47.9),
    ("small", "iter_144000", 50.6),
    ("base", "iter_160000", 51.0),
]
# The data set as we and as the files spell it, and the F1 of tiny, small and base.
_CHANGE_DETECTORS = [
    ("levir-cd-plus", "LEVIRCD+", (0.8803, 0.8825, 0.8823)),
    ("sysu", "SYSU", (0.8316, 0.8336, 0.8331)),
    ("whu", "WHU", (0.9409, 0.9404, 0.9419)),
]
_DIGESTS = {
    "fractalmamba-tiny": "sha256:fb01861f793143135fa0d6cd97b1631e4b33eaa3ee162bbea9e62de1c76ebac1",
    "vmamba-tiny": "sha256:d855b57224a652bc692804932f88dc3a39b9028e64be99f745a7fd6792ca672a",
    "vmamba-small": "sha256:c540366e366d81acf69251810e7ea7268e0ca8bcb6843f3b773c1f0105bd30cb",
    "changemamba-tiny-whu": "md5:08b24771a54869df4055b2d0a224e5bf",
    "changemamba-small-whu": "md5:dc39834943e3a6985a8cca43985051a0",
}


@dataclass(frozen=True)
class NamedWeights:
    """One file, as its authors publish it."""

    name: str
    #: ``classification``, ``detection``, ``segmentation`` or ``change``.
    task: str
    #: How the names of the tensors begin that only a model of this task has.
    head: str
    arch: dict[str, Any]
    url: str
    #: As its authors report it.
    score: str
    source: str
    licence: str
    #: ``algorithm:hexadecimal``, where one is known.
    digest: str | None
    #: Of our distilled weights, the package's tensors. The address and digest are the teacher's.
    fitted: Path | None = None

    @property
    def backbone(self) -> dict[str, Any]:
        """The options of ``FractalMamba`` that give this model's backbone."""
        return {"arch": dict(self.arch), **(_PAPER if self.fitted else VARIANT)}


def _vmamba(name: str, kind: tuple[str, str], size: str, file: str, score: str) -> NamedWeights:
    url = _VMAMBA + quote(f"{file}.pth")
    return NamedWeights(name, *kind, _SIZES[size], url, score, "VMamba", "MIT", _DIGESTS.get(name))


def _entries() -> Iterator[NamedWeights]:
    name, url = "fractalmamba-tiny", f"{_SWIN}model.safetensors"
    origin = "Distilled from Swin-T", "Apache-2.0, MIT", _DIGESTS[name]
    fitted = Path(__file__).with_name(f"{name}.pt")
    yield NamedWeights(name, *_CLASSIFIER, _SIZES["tiny"], url, "none", *origin, fitted)
    for size, file, top1 in _CLASSIFIERS:
        yield _vmamba(f"vmamba-{size}", _CLASSIFIER, size, f"#v2cls/{file}", f"top-1 {top1}")
    for size, schedule, ending, box, mask in _DETECTORS:
        name = f"mask-rcnn-vmamba-{size}-coco{schedule}"
        file = f"#v2det/mask_rcnn_vssm_fpn_coco_{size}_{ending}"
        yield _vmamba(name, _DETECTOR, size, file, f"box AP {box}, mask AP {mask}")
    for size, ending, miou in _SEGMENTORS:
        file = f"#v2seg/upernet_vssm_4xb4-160k_ade20k-512x512_{size}_{ending}"
        yield _vmamba(f"upernet-vmamba-{size}-ade20k", _SEGMENTOR, size, file, f"mIoU {miou}")
    for data, spelling, scores in _CHANGE_DETECTORS:
        for size, f1 in zip(("tiny", "small", "base"), scores, strict=True):
            name = f"changemamba-{size}-{data}"
            arch = _SIZES.get(f"changemamba-{size}", _SIZES[size])
            url = _CHANGEMAMBA + quote(f"MambaBCD_{size.title()}_{spelling}_F1_{f1}.pth")
            facts = f"F1 {100 * f1:.2f}", "ChangeMamba", "Apache-2.0", _DIGESTS.get(name)
            yield NamedWeights(name, "change", "decode_head.arrangements.", arch, url, *facts)


CATALOGUE: dict[str, NamedWeights] = {entry.name: entry for entry in _entries()}

"""The toolboxes' own models reopen from a checkpoint, unless their source could run or fetch."""

import ast
from collections import defaultdict
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from mmengine.config import Config
from pycocotools import mask as run_lengths

from mmfractal.apis import load_config, load_model, predict, train
from mmfractal.apis.stored_config import safe_to_build
from mmfractal.registry import TASKS
from mmfractal.utils.config_tree import dictionaries

from ..synthetic import noise

STOCK = {
    "cascade": "mmdet/cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py",
    "fcos": "mmdet/fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py",
    "dino": "mmdet/dino/dino-4scale_r50_8xb2-12e_coco.py",
    "solo": "mmdet/solov2/solov2_r50_fpn_1x_coco.py",
    "instances": "mmdet/mask2former/mask2former_r50_8xb2-lsj-50e_coco.py",
    "mask2former": "mmseg/mask2former/mask2former_r50_8xb2-160k_ade20k-512x512.py",
    "segformer": "mmseg/segformer/segformer_mit-b0_8xb2-160k_ade20k-512x512.py",
}


def home(package):
    return Path(find_spec(package).origin).parent


def stock_model(name):
    toolbox, _, path = STOCK[name].partition("/")
    return Config.fromfile(home(toolbox) / ".mim/configs" / path).to_dict()["model"]


@pytest.mark.parametrize("name", STOCK)
def test_a_stock_model_is_admitted(name):
    model = stock_model(name)
    assert safe_to_build(model, "a.pth")["type"] == model["type"]


@pytest.mark.parametrize(
    "name", [pytest.param(n, marks=[pytest.mark.slow] * (n != "segformer")) for n in STOCK]
)
def test_a_run_of_a_stock_head_predicts_from_its_folder(name, request, tmp_path):
    task = request.getfixturevalue("detector" if "mmdet" in STOCK[name] else "segmentor")
    config = load_config(task.config, options={"work_dir": str(tmp_path)})
    model = stock_model(name) | {"backbone": config.model.backbone}
    widths = [8, 16, 32, 64]
    reader = next(model[key] for key in ("neck", "panoptic_head", "decode_head") if key in model)
    reader["in_channels"] = widths = widths[-len(reader["in_channels"]) :]
    model["backbone"]["out_indices"] = (0, 1, 2, 3)[-len(widths) :]
    model["data_preprocessor"] = config.model.data_preprocessor
    for part in dictionaries(model):
        small = {"num_queries": 20, "max_per_img": 5, "max_per_image": 5, "num": 8, "score_thr": 0}
        part |= {key: value for key, value in small.items() if key in part}
        part |= {"filter_thr": 0, "mask_thr": 0, "nms_pre": 9} if "filter_thr" in part else {}
    config.model = model
    trained = train(config, max_steps=1, validate=False).model.eval()

    reopened = load_model(tmp_path)
    trained.cfg, trained.dataset_meta = reopened.cfg, reopened.dataset_meta
    [found], [expected] = (
        predict(m, noise(64, 96), score_threshold=0) for m in (reopened, trained)
    )
    np.testing.assert_equal(found, expected)
    assert found.get("objects") or found["areas"]
    for entry in found["objects"] if name == "solo" else ():
        x, y, width, height = run_lengths.toBbox(entry["mask"])
        assert entry["box"] == [x, y, x + width, y + height]


SOURCES = {
    "mmcv": ("cnn", "ops", "transforms"),
    **dict.fromkeys(
        ("mmdet", "mmseg", "mmpretrain"), ("models", "structures", "datasets/transforms")
    ),
}
DANGERS = {
    *("eval", "exec", "open", "__import__", "import_module", "fromfile", "load", "loads", "fileio"),
    *("load_checkpoint", "_load_checkpoint", "list_from_file", "from_pretrained", "create_model"),
    *("download", "imread", "imwrite", "dump", "save", "instantiate_from_config", "get_model"),
}
#: Each is closed by ``safe_to_build``, or is not reached with a value from the config.
KNOWN = {
    "batched_nms": "evaluates a type",
    "get_class_weight": "reads a class_weight that is a string",
    "PatchEmbed": "builds its conv_type",
    "DaViTDownSample": "builds its conv_type",
    "ConvModule": "builds its padding_mode",
    "MobileNetV3": "builds types from a table of its own",
    "LoadImageFromFile": "reads the user's image",
    "LoadAnnotations": "is left out of the pipeline",
    "LoadPanopticAnnotations": "is left out of the pipeline",
}


def reached(definition):
    """Its nodes, but for ``init_weights`` where only a runner would call that."""
    parts = list(ast.iter_child_nodes(definition))
    others = [part for part in parts if getattr(part, "name", "") != "init_weights"]
    nodes = [node for part in others for node in ast.walk(part)]
    calls_it = any(getattr(node, "attr", "") == "init_weights" for node in nodes)
    return list(ast.walk(definition)) if calls_it else nodes


def is_dangerous(node):
    if isinstance(node, ast.keyword) and node.arg == "type":
        return not isinstance(node.value, ast.Constant)
    if isinstance(node, ast.Attribute):
        return node.attr in DANGERS - {"eval"}  # a module's eval mode
    return isinstance(node, ast.Name) and node.id in DANGERS


@pytest.mark.slow
def test_no_trusted_type_leads_to_code_a_file_or_a_host():
    """Follows every name that a class mentions, to all classes and functions of that name."""
    mentions, dangerous = defaultdict(set), set()
    for package, folders in SOURCES.items():
        for file in (f for folder in folders for f in (home(package) / folder).rglob("*.py")):
            for definition in ast.parse(file.read_bytes()).body:
                if isinstance(definition, ast.ClassDef | ast.FunctionDef):
                    key, nodes = (package, definition.name), reached(definition)
                    names = {node.id for node in nodes if isinstance(node, ast.Name)}
                    near = (package, "mmcv", *["mmdet"] * (package == "mmseg"))
                    mentions[key] |= {(other, name) for other in near for name in names}
                    dangerous |= {key} if any(map(is_dangerous, nodes)) else set()

    def dangers_of(names):
        seen = {(package, name) for package in SOURCES for name in names}
        queue = list(seen)
        for key in queue:
            queue += (new := mentions[key] - seen)
            seen |= new
        return {name for _, name in seen & dangerous} - KNOWN.keys()

    assert dangers_of([n for task in TASKS.every() for n in task.trusted_types.split()]) == set()
    for name in ("LAD", "GLIP", "TIMMBackbone", "VPD", "ArcFaceClsHead", "RandomResize"):
        assert dangers_of([name]), name

"""``mmfractal distill``: both steps in one work directory, which goes on where it stopped."""

import copy
import hashlib
import os
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.logging import print_log
from tqdm import tqdm

from mmfractal.checkpoints import read_checkpoint, to_plain, write_checkpoint
from mmfractal.checkpoints.format import POINTER, existing_checkpoint, latest_checkpoint
from mmfractal.checkpoints.vmamba import classifier_checkpoint
from mmfractal.data.image_range import image_range_of, range_of_files
from mmfractal.distillation.images import UnlabelledImages, split_images
from mmfractal.distillation.layerwise import LayerwiseFit
from mmfractal.distillation.teachers import Teacher, check_teacher, load_teacher
from mmfractal.engine import console
from mmfractal.engine.folder_lock import held_by_first_rank, on_first_rank
from mmfractal.engine.run_files import write_pointer
from mmfractal.engine.seeding import seed_sample
from mmfractal.errors import UserError, build_errors, listing
from mmfractal.io.images import load_image
from mmfractal.registry import MODELS
from mmfractal.utils.config_tree import split_datasets
from mmfractal.utils.files import refuse_to_replace
from mmfractal.utils.outputs import OutputFolder
from mmfractal.utils.reporting import read_json_object, save_json

from .training import train

_RECORD, _RESULT, _LAYERS, _NETWORK = "distill.json", "distilled.pth", "layers", "network"
_SCORED_CROPS = 16
_OF_THE_FIRST_STEP = (
    "teacher",
    "images",
    "image_range",
    "layerwise",
    "randomness",
    "model.backbone",
)


def distill(
    teacher: str, config: Config, *, pretrained: str | Path | None = None, amp: bool = False
) -> Path:
    """Fit the student of ``config`` to ``teacher``, and return the path of its checkpoint.

    Args:
        config: ``load_config("distill", data_root=...)``, or another config of its kind.
        pretrained: an earlier student of that teacher to go on from, in place of the first step.
    """
    console.simplify()
    config = copy.deepcopy(config)
    if "layerwise" not in config:
        raise UserError(
            f"{config.filename} is no config for distilling. Inherit mmfractal::distill."
        )
    if min(config.layerwise.values()) < 1:
        raise UserError(f"Each of layerwise must be at least 1, got {to_plain(config.layerwise)}.")
    with build_errors("model"), torch.device("meta"):
        student = MODELS.build(config.model.backbone)
    check_teacher(teacher, student)
    config.model.teacher, folder = teacher, Path(config.work_dir)
    root = config.train_dataloader.dataset.data_root
    files = [
        file for split in split_images(root, str(folder / _NETWORK)).values() for file in split
    ]
    start = pretrained and existing_checkpoint(pretrained)
    image_range = image_range_of(config) or range_of_files(files)
    config.pop("image_range", None)  # the data sets take it, since they have no loading step
    for dataset in split_datasets(config, "train", "val") if image_range else ():
        dataset["image_range"] = image_range
    record = _describe_run(config, [Path(file).name for file in files], pretrained)
    outputs = OutputFolder(folder, "distill")
    if not (folder / _RECORD).exists():  # it is written first
        refuse_to_replace(*(folder / name for name in (_LAYERS, _NETWORK, POINTER)))
    with held_by_first_rank(outputs.held(_RECORD, _RESULT, clears=False)):
        on_first_rank(lambda: _check_run(folder, record, files))
        model = load_teacher(teacher)
        if start:
            _check_student_of(model, teacher, start)
        on_first_rank(lambda: _save_record(record, outputs))
        for dataset in split_datasets(config, "train", "val"):
            dataset.update(teacher_size=model.size, work_dir=str(folder / _NETWORK))
        start = start or on_first_rank(lambda: _fit_layers(config, model, folder / _LAYERS))
        config.work_dir = str(folder / _NETWORK)
        has_begun = latest_checkpoint(config.work_dir) is not None
        runner = train(config, resume=has_begun, pretrained=start, amp=amp)
        scores = {
            name.removeprefix("val/teacher/"): history.current()
            for name, history in runner.message_hub.log_scalars.items()
            if name.startswith("val/teacher/")
        }
        on_first_rank(lambda: _save_student(runner, teacher, record | scores, outputs))
    return folder / _RESULT


def _describe_run(config: Config, names: list[str], pretrained: object) -> dict[str, Any]:
    """What a run must share with the one that it goes on from."""
    data = {k: v for k, v in config.train_dataloader.dataset.items() if k != "data_root"}
    settings = {
        "layerwise": config.layerwise,
        "randomness": config.randomness,
        "model.backbone": config.model.backbone,
        "train_cfg.max_iters": config.train_cfg.get("max_iters"),
        "train_dataloader.dataset": data,
        "model.loss_weights": config.model.loss_weights,
        "optim_wrapper": config.optim_wrapper,
    }
    return {
        "teacher": config.model.teacher,
        "images": hashlib.sha256(os.fsencode("\0".join(names))).hexdigest(),
        "image_range": data.get("image_range") and list(data["image_range"]),
        "pretrained": pretrained and str(pretrained),
        **{key: repr(to_plain(value)) for key, value in settings.items()},
    }


def _check_run(folder: Path, record: dict[str, Any], files: list[str]) -> None:
    """Only work that was done binds a run to its settings."""
    earlier = read_json_object(folder / _RECORD)
    changed = [key for key, value in record.items() if earlier.get(key) != value]
    if not latest_checkpoint(folder / _NETWORK):
        changed = [k for k in changed if k in _OF_THE_FIRST_STEP and (folder / _LAYERS).exists()]
    if changed:
        raise UserError(
            f"{folder} holds a distillation that differs in {listing(changed)}. Give the same "
            f"arguments to go on with it, or another --work-dir. --pretrained starts a new run "
            f"from a finished one."
        )
    if earlier.get("images") != record["images"]:
        # Whole, since a file that failed hours later could not be removed from the run.
        with ThreadPool() as pool:
            shapes = pool.imap(
                lambda file: load_image(file, record["image_range"]).shape, files, chunksize=16
            )
            for _ in tqdm(shapes, "Checking images", len(files), delay=3):
                pass


def _check_student_of(teacher: Teacher, name: str, checkpoint: Path) -> None:
    kept = read_checkpoint(checkpoint)["state_dict"].get("backbone.stages.0.0.mlp.fc1.weight")
    if kept is None or not torch.equal(kept, teacher.stages[0][0].mlp.fc1.weight):
        raise UserError(f"{checkpoint} is no student of {name}, whose MLPs it does not have.")


def _fit_layers(config: Config, teacher: Teacher, folder: Path) -> Path:
    options, seed = config.layerwise, config.randomness.seed
    given = config.train_dataloader.dataset
    data = {k: v for k, v in given.items() if k not in ("type", "sizes", "split")}
    fitted, held_out = (UnlabelledImages(split=split, **data) for split in ("train", "val"))

    def crop(index: int) -> torch.Tensor:
        seed_sample(seed, 0, index)
        if index < _SCORED_CROPS:
            return held_out[index]["teacher"]
        return fitted[index % len(fitted)]["teacher"]

    print_log(
        f"Step 1 of 2 fits each layer, on {options.crops:,} crops of {len(fitted):,} images. "
        f"{len(held_out):,} more are held out.",
        "current",
    )
    torch.manual_seed(seed)
    student = MODELS.build({**config.model.backbone, "frozen_stages": -1}).eval()
    device = get_device()
    fit = LayerwiseFit(
        student.to(device), teacher.to(device), folder, options.steps, options.tokens
    )
    fit.run(crop, _SCORED_CROPS + options.crops, _SCORED_CROPS, seed)
    print_log("Step 2 of 2 trains the whole network.", "current")
    return fit.state


def _save_record(record: dict[str, Any], outputs: OutputFolder) -> None:
    with outputs.writing(_RECORD) as scratch:
        save_json(record, scratch)


def _save_student(runner: Any, name: str, record: dict[str, Any], outputs: OutputFolder) -> None:
    folder = outputs.folder
    student, teacher = runner.bare_model.backbone, runner.bare_model.teacher
    backbone = runner.cfg.to_dict()["model"]["backbone"]
    of_the_run = ("frozen_stages", "with_cp", "init_cfg")
    options = {key: value for key, value in backbone.items() if key not in of_the_run}
    options |= {"arch": student.arch, **student.variant, "out_indices": student.out_indices}
    weights = student.state_dict(prefix="backbone.") | teacher.head.state_dict(prefix="head.fc.")
    checkpoint = classifier_checkpoint(weights, options, teacher.normalisation)
    checkpoint["meta"]["dataset_meta"] = teacher.classes
    with outputs.writing(_RESULT) as scratch:
        write_checkpoint(checkpoint, scratch)
    write_pointer(folder, folder / _RESULT)
    _save_record(record, outputs)
    agreement = [
        f"{score:.1f}% at {key.removeprefix('agreement_')} pixels"
        for key, score in record.items()
        if key.startswith("agreement_")
    ]
    if agreement:
        print_log(f"On held-out images, top-1 agrees with {name}: {listing(agreement)}.", "current")
    print_log(f"The student is {folder / _RESULT}.", "current")

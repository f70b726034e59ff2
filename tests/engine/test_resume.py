import signal

import pytest
import torch
from mmengine.dataset import DefaultSampler, InfiniteSampler
from torch.utils.data import DataLoader

from mmfractal.engine.step_loader import StepLoader

from ..commands import (
    ROOT,
    assert_same_training_state,
    derive_config,
    finish,
    open_checkpoint,
    refusal,
    run,
    start,
)

TWO_WORKERS = ("--cfg-options", "train_dataloader.num_workers=2")


@pytest.mark.parametrize("stop", [6, 8], ids=["at the end of an epoch", "inside an epoch"])
def test_a_resumed_run_with_workers_equals_an_unbroken_one(classifier, tmp_path, stop):
    command = ("train", classifier.config, "--work-dir", tmp_path, *TWO_WORKERS)
    run(*command, "--max-steps", stop)
    run(*command, "--resume")
    assert_same_training_state(classifier.checkpoint, tmp_path / "epoch_2.pth")


@pytest.mark.slow
def test_another_seed_gives_other_weights(classifier, tmp_path):
    run("train", classifier.config, "--work-dir", tmp_path, "--seed", 2)
    with pytest.raises(AssertionError, match="Tensor-likes"):
        assert_same_training_state(classifier.checkpoint, tmp_path / "epoch_2.pth")


@pytest.mark.parametrize("name", ["detector", "segmentor"])
def test_dense_tasks_resume_exactly(request, tmp_path, name):
    task = request.getfixturevalue(name)
    run("train", task.config, "--work-dir", tmp_path, "--resume", task.work_dir / "iter_2.pth")
    assert_same_training_state(task.checkpoint, tmp_path / "iter_4.pth")


KILL_WHILE_SAVING = """
def arm():
    import os, signal, torch
    save, calls = torch.save, []

    def dying_save(content, file):
        calls.append(file)
        if len(calls) == 3:  # after epoch 1 and its best checkpoint
            file.write(b"PK half a file")
            file.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        save(content, file)

    torch.save = dying_save
arm()
"""


def test_a_run_killed_while_saving_keeps_its_checkpoints_and_resumes(classifier, tmp_path):
    (tmp_path / "saboteur.py").write_text(KILL_WHILE_SAVING)
    text = """
custom_imports = dict(imports=["mmfractal.models", "saboteur"])
default_hooks = dict(checkpoint=dict(max_keep_ckpts=1))
"""
    config, work_dir = derive_config(tmp_path / "c.py", classifier.config, text), tmp_path / "run"
    process = start("train.py", config, "--work-dir", work_dir, PYTHONPATH=f"{tmp_path}:{ROOT}")
    finish(process, succeeds=False)
    assert process.returncode == -signal.SIGKILL
    saved = sorted(path.name for path in work_dir.glob("*.pth"))
    assert saved == ["best_accuracy_top1_epoch_1.pth", "epoch_1.pth"]
    assert [open_checkpoint(work_dir / name)["meta"]["iter"] for name in saved] == [6, 6]

    run("train", classifier.config, "--work-dir", work_dir, "--resume")
    assert_same_training_state(classifier.checkpoint, work_dir / "epoch_2.pth")
    assert len(list(work_dir.glob("best_*.pth"))) == 1
    assert not list(work_dir.glob(".*partial"))


def test_resume_without_a_checkpoint_starts_anew_and_says_so(classifier, tmp_path, capsys):
    run("train", classifier.config, "--work-dir", tmp_path, "--resume", "--max-steps", 1)
    assert "nothing to resume" in capsys.readouterr().out


def test_resuming_at_another_batch_size_is_refused(classifier, tmp_path, capsys):
    command = ("train", classifier.config, "--work-dir", tmp_path, "--accumulate", 2)
    message = refusal(capsys, *command, "--resume", classifier.work_dir / "epoch_1.pth")
    assert "samples per step 4 -> 8" in message


def test_a_best_checkpoint_cannot_be_resumed(classifier, tmp_path, capsys):
    best = next(classifier.work_dir.glob("best_*.pth"))
    message = refusal(capsys, "train", classifier.config, "--work-dir", tmp_path, "--resume", best)
    assert "no training state" in message


class Recorded(torch.utils.data.Dataset):
    """Notes each sample that any process decodes."""

    def __init__(self, log):
        self.log = log

    def __len__(self):
        return 1001

    def __getitem__(self, index):
        with self.log.open("a") as file:
            file.write(f"{index}\n")
        return index


@pytest.mark.parametrize("workers", [0, 2])
def test_step_100000_keeps_the_order_and_decodes_nothing_before_it(tmp_path, workers):
    dataset = Recorded(tmp_path / "decoded")
    plain = iter(InfiniteSampler(dataset, seed=3))
    expected = [next(plain) for _ in range(200_100)][200_000:]
    loader = DataLoader(dataset, 2, sampler=InfiniteSampler(dataset, seed=3), num_workers=workers)
    steps = StepLoader(loader, seed=3, accumulation=1).endless(100_000)
    seen = [index for _ in range(3) for index in next(steps)[0].tolist()]
    steps.close()
    assert seen == expected[:6]
    decoded = [int(line) for line in dataset.log.read_text().split()]
    assert set(seen) <= set(decoded) <= set(expected[:16])  # workers read ahead


def test_an_epoch_has_each_sample_once_whatever_the_accumulation(tmp_path):
    dataset = Recorded(tmp_path / "decoded")
    loader = DataLoader(dataset, 100, sampler=DefaultSampler(dataset, seed=3))
    steps = list(StepLoader(loader, seed=3, accumulation=4).epoch(1))
    assert [len(step) for step in steps] == [4, 4, 3]
    assert torch.cat([batch for step in steps for batch in step]).sort()[0].tolist() == [
        *range(1001)
    ]

"""``train`` and ``test``, with the flags of OpenMMLab's scripts."""

import argparse
import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from mmfractal.utils.reporting import save_json
from mmfractal.utils.threads import shorten_spinning
from mmfractal.utils.trackers import TRACKERS

from .arguments import (
    add_checkpoint,
    add_command,
    add_config,
    add_device,
    add_precision,
    given_config,
    positive_integer,
    seed,
)
from .launch import process_group


def add_commands(commands: Any) -> None:
    train = add_command(
        commands,
        "train",
        "train the model of a config",
        "classify --data-root photos --backbone fractalmamba-tiny",
        "my_config.py --pretrained in1k.pth --resume",
    )
    _add_shared_arguments(train)
    train.add_argument(
        "--resume",
        nargs="?",
        const="auto",
        metavar="CHECKPOINT",
        help="continue from this checkpoint, or else from the latest in the work directory",
    )
    train.add_argument("--pretrained", metavar="CHECKPOINT", help="start from this one's backbone")
    train.add_argument("--freeze", action="store_true", help="train all but the backbone")
    train.add_argument(
        "--auto-scale-lr", action="store_true", help="scale the learning rate by the batch"
    )
    train.add_argument(
        "--accumulate", type=positive_integer, metavar="N", help="batches per optimiser step"
    )
    train.add_argument(
        "--max-steps",
        type=positive_integer,
        metavar="N",
        help="save, validate and stop after step N, leaving the schedule as it is",
    )
    train.add_argument("--compile", action="store_true", help="torch.compile the backbone")
    train.add_argument("--no-validate", action="store_true", help="skip validation")
    train.add_argument("--seed", type=seed, help="default: the config's, or a random one")
    train.add_argument(  # torchrun takes --log for its own
        "--log-to", action="append", choices=TRACKERS, help="also log the losses and scores there"
    )
    train.set_defaults(run=_train)

    test = add_command(
        commands,
        "test",
        "score a checkpoint on the test split, or without one, on the validation split",
        "classify work_dirs/classify --data-root photos --show-dir pictures",
    )
    _add_shared_arguments(test)
    add_checkpoint(test)
    test.add_argument(
        "--tta",
        action="store_true",
        help="merge the results at several sizes, and of mirror images if training had any",
    )
    test.add_argument("--show-dir", metavar="DIR", help="draw each prediction into this folder")
    test.add_argument("--out", type=Path, metavar="FILE", help="write the metrics here, as JSON")
    add_precision(test)
    test.set_defaults(run=_test)


def _add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--work-dir", metavar="DIR", help="default: work_dirs/<config name>")
    parser.add_argument("--amp", action="store_true", help="use mixed precision")
    add_device(parser)
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0, help=argparse.SUPPRESS)
    parser.set_defaults(on_every_rank=True)


@contextmanager
def launched(args: argparse.Namespace) -> Iterator[Any]:
    """Yields the config."""
    from mmfractal.compat.device import is_on_cuda, running_on

    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    config = given_config(args)
    config.work_dir = os.fspath(Path(args.work_dir or config.work_dir).expanduser())
    dist_cfg = (config.get("env_cfg") or {}).get("dist_cfg") or {}
    with running_on(args.device), process_group(args, is_on_cuda(), **dist_cfg) as launcher:
        config.launcher = launcher
        yield config


def _train(args: argparse.Namespace) -> None:
    shorten_spinning()
    from mmfractal.apis import train
    from mmfractal.apis.next_commands import next_commands

    with launched(args) as config:
        if args.seed is not None:
            config.merge_from_dict({"randomness.seed": args.seed})
        runner = train(
            config,
            resume=True if args.resume == "auto" else args.resume or False,
            pretrained=args.pretrained,
            amp=args.amp,
            auto_scale_lr=args.auto_scale_lr,
            accumulate=args.accumulate,
            max_steps=args.max_steps,
            validate=not args.no_validate,
            compile_backbone=args.compile,
            freeze=args.freeze,
            log=args.log_to or (),
        )
        flags = ["--device", args.device] if args.device else []
        if runner.rank == 0 and (commands := next_commands(runner, flags)):
            print("Next, you can run:", *commands, sep="\n  ")


def _test(args: argparse.Namespace) -> None:
    from mmengine.dist import is_main_process

    from mmfractal.apis import evaluate
    from mmfractal.checkpoints import to_plain
    from mmfractal.utils.outputs import output_file

    with launched(args) as config:
        options = {"amp": args.amp, "tta": args.tta, "show_dir": args.show_dir}
        options["precision"] = args.precision
        is_writer = args.out and is_main_process()
        with output_file(args.out, "test") if is_writer else nullcontext() as scratch:
            metrics = evaluate(config, args.checkpoint, **options)
            if scratch:
                save_json(to_plain(metrics), scratch)

"""Make a distilled checkpoint the package's `fractalmamba-tiny`: tools/pack_weights.py FILE."""

import argparse

from mmfractal.checkpoints import read_checkpoint, write_checkpoint
from mmfractal.checkpoints.catalogue import CATALOGUE
from mmfractal.checkpoints.distilled import teacher_tensors, without_borrowed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="what `mmfractal distill` wrote, from the same teacher")
    entry = CATALOGUE["fractalmamba-tiny"]
    assert entry.fitted is not None
    checkpoint = read_checkpoint(parser.parse_args().checkpoint)
    write_checkpoint(without_borrowed(checkpoint, teacher_tensors(entry)), entry.fitted)
    print(f"{entry.fitted}: {entry.fitted.stat().st_size / 1e6:.1f} MB")


if __name__ == "__main__":
    main()

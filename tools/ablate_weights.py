"""Score a trained FractalMamba++ classifier with each part of the method taken away in turn."""

import argparse
import copy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmfractal.apis import sweep
from mmfractal.checkpoints import read_checkpoint, write_checkpoint

#: The backbone's changed options, and the ending of the names of the tensors that are zeroed.
ABLATIONS: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {
    "B and C at zero": ({}, (".factor_weight",)),
    "a raster curve": ({"curve": "raster"}, ()),
    "no FHSC": ({}, (".gamma",)),
    "no FA-RoPE": ({"rope": None}, ()),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--data-root", required=True, help="labelled images, as sweep takes them")
    args = parser.parse_args()
    whole = read_checkpoint(args.checkpoint)
    for title, (options, zeroed) in ABLATIONS.items():
        checkpoint = copy.deepcopy(whole)
        checkpoint["config"]["model"]["backbone"] |= options
        checkpoint["meta"].pop("variant", None)
        for name, tensor in checkpoint["state_dict"].items():
            if name.endswith(zeroed):
                tensor.zero_()
        with TemporaryDirectory() as folder:
            write_checkpoint(checkpoint, file := Path(folder, "model.pth"))
            [cell] = sweep([file], args.data_root, Path(folder, "out"), sizes=[224], workers=0)
        print(f"With {title}: top-1 {cell.top1:.1f}")


if __name__ == "__main__":
    main()

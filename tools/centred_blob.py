"""Scores a centred Gaussian blob on a saliency config's test split: what a model must beat."""

import argparse

import numpy as np

from mmfractal.apis import load_config
from mmfractal.io.binary_masks import load_binary_mask
from mmfractal.registry import DATASETS
from mmfractal.tasks.saliency.metric import f_measures


def blob(height: int, width: int) -> np.ndarray:
    rows, columns = np.linspace(-1, 1, height)[:, None], np.linspace(-1, 1, width)
    return np.round(255 * np.exp(-2 * (rows**2 + columns**2))).astype(np.uint8)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="example: centred_blob.py pgnet --data-root ECSSD"
    )
    parser.add_argument("config")
    parser.add_argument("--data-root", metavar="DIR")
    args = parser.parse_args()
    config = load_config(args.config, data_root=args.data_root)
    dataset = DATASETS.build({**config.test_dataloader.dataset, "pipeline": []})
    paths = (dataset.get_data_info(index)["seg_map_path"] for index in range(len(dataset)))
    curves = [f_measures(blob(*mask.shape), mask == 1) for mask in map(load_binary_mask, paths)]
    print(f"maxF {np.mean(curves, axis=0).max():.4f} on {len(curves)} images")


if __name__ == "__main__":
    main()

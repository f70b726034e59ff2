"""A small replication of the paper's Table VII on Imagenette. Finished runs are not repeated."""

import argparse
import sys
from pathlib import Path

import numpy as np

from mmfractal.apis import load_config, sweep, train
from mmfractal.apis.sweep_report import plot_accuracy
from mmfractal.checkpoints import read_checkpoint
from mmfractal.errors import UserError
from mmfractal.utils.reporting import save_json

CONFIG = Path(__file__).resolve().parents[1] / "configs/examples/imagenette.py"
# The protocol. Each run is scored at its last checkpoint, and none is left out.
EPOCHS, SEEDS, SIZES = 10, (0, 1, 2), (64, 96, 128, 192, 256)
ROWS: dict[str, dict[str, str | None]] = {
    "raster": {"curve": "raster", "fhsc": None, "rope": None},
    "hilbert": {"fhsc": None, "rope": None},
    "hilbert-fhsc": {"rope": None},
    "hilbert-fhsc-rope": {},
}


def trained(row: str, seed: int, data: Path, out: Path) -> Path:
    checkpoint = out / f"{row}_seed{seed}" / f"epoch_{EPOCHS}.pth"
    if not checkpoint.is_file():
        options = {
            "model.backbone": ROWS[row],
            "randomness.seed": seed,
            "train_cfg.max_epochs": EPOCHS,
            "work_dir": str(checkpoint.parent),
        }
        train(load_config(CONFIG, data_root=data, options=options), resume=True, validate=False)
    return checkpoint


def learned_gammas(checkpoint: Path) -> list[float]:
    weights = read_checkpoint(checkpoint)["state_dict"]
    return [round(gate.item(), 3) for name, gate in weights.items() if name.endswith(".gamma")]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="example: replicate_ablation.py imagenette2-160"
    )
    parser.add_argument("data", type=Path, help="the imagenette2-160 folder")
    parser.add_argument("--out", type=Path, default=Path("work_dirs/replication"))
    args = parser.parse_args()
    runs = {(row, s): trained(row, s, args.data, args.out) for s in SEEDS for row in ROWS}
    cells = sweep(list(runs.values()), args.data, args.out, sizes=SIZES, workers=0)
    top1 = {(cell.model, cell.size): cell.top1 for cell in cells}
    scores = {
        row: [[top1[str(runs[row, seed]), size] for size in SIZES] for seed in SEEDS]
        for row in ROWS
    }
    gammas = {row: [learned_gammas(runs[row, seed]) for seed in SEEDS] for row in ROWS}
    summary = {"sizes": SIZES, "seeds": SEEDS, "top1": scores, "gamma": gammas}
    save_json(summary, args.out / "replication.json")
    tables = {row: np.array(table, float) for row, table in scores.items()}
    plot_accuracy(SIZES, tables, args.out / "replication.png")
    print("Top-1 at", *SIZES, "pixels: mean ± standard deviation over seeds")
    for row, table in tables.items():
        spread = zip(table.mean(0), table.std(0, ddof=1), strict=True)
        print(row, *(f"{mean:.1f} ± {deviation:.1f}" for mean, deviation in spread), sep=" | ")
    print("gamma by seed and block:", {row: g for row, g in gammas.items() if any(g)})


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(f"error: {error}")

import csv


def results(folder):
    """``results.csv`` as {(model, test, setting, metric): value}."""
    with (folder / "results.csv").open(newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["model", "test", "setting", "metric", "value", "images"]
    return {tuple(row[:4]): float(row[4]) for row in rows}

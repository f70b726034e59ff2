from modelindex import load

from ..commands import CONFIGS, ROOT


def test_the_model_index_lists_every_config_as_its_readme_does():
    models = load(str(ROOT / "model-index.yml")).models
    configs = {p for p in CONFIGS.glob("*/*.py") if p.parent.name not in ("_base_", "examples")}
    configs -= set(CONFIGS.glob("robustness/paper*.py"))  # protocols, not models
    assert {ROOT / model.config for model in models} == configs
    for model in models:
        path = ROOT / model.config
        [row] = [
            line
            for line in path.with_name("README.md").read_text(encoding="utf-8").splitlines()
            if f"({path.name})" in line
        ]
        metrics = model.results[0].metrics if model.results else {}
        assert all(name.endswith("(reported)") for name in metrics)
        assert list(metrics.values()) == [float(c) for c in row.split("|")[3:] if c.strip()]

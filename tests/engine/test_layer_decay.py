import pytest

from mmfractal.apis import load_config, train


def test_mmpretrains_layer_wise_decay_follows_the_blocks(classifier, tmp_path):
    config = load_config(classifier.config, options={"work_dir": str(tmp_path)})
    config.model.backbone.arch.depths = (1, 2, 1, 1)
    config.optim_wrapper.constructor = "LearningRateDecayOptimWrapperConstructor"
    config.optim_wrapper.paramwise_cfg.layer_decay_rate = 0.5
    runner = train(config, max_steps=1, validate=False)
    groups = runner.optim_wrapper.optimizer.param_groups
    rates = {group["param_name"]: group["initial_lr"] for group in groups}
    assert rates.keys() == dict(runner.model.named_parameters()).keys()
    halvings = {
        "backbone.stem.": 6,
        "backbone.stages.0.0.": 5,
        "backbone.downsamples.0.": 5,
        "backbone.stages.1.0.": 4,
        "backbone.stages.1.1.": 3,
        "backbone.downsamples.1.": 3,
        "backbone.stages.2.0.": 2,
        "backbone.downsamples.2.": 2,
        "backbone.stages.3.0.": 1,
        "backbone.out_norms.": 0,
        "head.": 0,
    }
    for name, rate in rates.items():
        [count] = [count for start, count in halvings.items() if name.startswith(start)]
        assert rate == pytest.approx(config.optim_wrapper.optimizer.lr / 2**count), name

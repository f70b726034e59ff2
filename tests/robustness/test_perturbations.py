from itertools import product

import numpy as np
import pytest
import scipy.fft
import timm
import torch

from mmfractal.errors import UserError
from mmfractal.robustness import drops, saliency
from mmfractal.robustness.corruptions import corrupt
from mmfractal.robustness.protocol import CORRUPTIONS, DIRECTIONS, SCANLINE_MODES
from mmfractal.tasks.classification import attacks

from ..synthetic import noise

WHITE = np.full((224, 224, 3), 255, np.uint8)


def lost_by_patch(image, patch):
    assert (image == image[..., :1]).all()
    rows = len(image) // patch
    return (image[..., 0] == 0).reshape(rows, patch, rows, patch).sum((1, 3))


@pytest.mark.parametrize("patch", [56, 28, 16, 8, 4, 1])
def test_drop_blackens_exactly_its_share_of_whole_patches(patch):
    for tenths in range(11):
        lost = lost_by_patch(drops.drop_patches(WHITE, tenths, patch, tenths / 10), patch)
        assert set(lost.flat) <= {0, patch**2}
        assert np.count_nonzero(lost) == tenths * lost.size // 10


@pytest.mark.parametrize(("mode", "direction"), list(product(SCANLINE_MODES, DIRECTIONS)))
def test_scanline_drops_the_protocols_count_in_each_patch(mode, direction):
    for patch, tenths in product((16, 32), (0, 3, 7, 10)):  # 32 gives an odd number of patches
        lost = lost_by_patch(
            drops.drop_scanline(WHITE, 0, mode, direction, patch, tenths / 10), patch
        )
        by_rows, by_columns = lost.ravel().tolist(), lost.T.ravel().tolist()
        scans = {
            "down": by_rows,
            "right": by_columns,
            "left": by_columns[::-1],
            "up": by_rows[::-1],
        }
        count, pixels, half = lost.size, patch**2, lost.size // 2
        for i, found in enumerate(scans[direction]):
            expected = {
                "ramp": pixels * tenths * (i + 1) // (10 * count),
                "peak": pixels * tenths * (i + 1 if i < half else count - i) // (10 * half),
                "sequential": pixels if i < count * tenths // 10 else 0,
            }
            assert found == min(expected[mode], pixels)


def test_a_share_with_a_rounding_error_drops_the_same_pixels():
    counts = (drops.scanline_counts("ramp", 784, 64, share) for share in (0.3, 0.1 * 3))
    np.testing.assert_array_equal(*counts)


def test_shuffle_moves_whole_tiles():
    def tiles(image):
        return [image[r : r + 8, c : c + 4].tobytes() for r in (0, 8) for c in (0, 4, 8, 12)]

    image = noise(16, 16)
    shuffled = tiles(drops.shuffle_tiles(image, 0, rows=2, columns=4))
    assert shuffled != tiles(image)
    assert sorted(shuffled) == sorted(tiles(image))


def test_the_foreground_is_the_most_attended_mass():
    attention = torch.tensor([[[0.05, 0.25], [0.15, 0.05]]])  # half went to the class token
    for mass, expected in {
        0: [0, 0, 0, 0],
        0.4: [0, 1, 0, 0],
        0.6: [0, 1, 1, 0],
        1: [1] * 4,
    }.items():
        mask = saliency.foreground(attention, mass, (4, 4))
        assert mask[0, 0, ::2, ::2].flatten().tolist() == expected
        assert mask.sum() == 4 * sum(expected)


def test_saliency_is_one_heads_attention_from_the_class_token(monkeypatch):
    model = timm.create_model("vit_tiny_patch16_224", depth=1).eval()
    monkeypatch.setattr(saliency, "load_timm_model", lambda name: model)
    images, block = torch.rand(2, 3, 224, 224), model.blocks[0]
    tokens = block.norm1(model._pos_embed(model.patch_embed(images)))
    query, key, _ = block.attn.qkv(tokens).unflatten(2, (3, 3, 64))[:, :, :, 1].unbind(2)
    expected = (query[:, :1] @ key.mT / 8).softmax(2)[:, 0, 1:].unflatten(1, (14, 14))
    found = saliency.AttentionMap("timm:vit", 1, False, "cpu")(images)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=0)
    with pytest.raises(UserError, match="head 3"):
        saliency.AttentionMap("timm:vit", 3, False, "cpu")


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_a_corruption_depends_on_its_seed_alone(name):
    image = noise(40, 48)
    first = corrupt(image, 1, name, 3)
    corrupt(image, 2, name, 3)
    assert first.dtype == np.uint8
    assert (first != image).any()
    np.testing.assert_array_equal(corrupt(image, 1, name, 3), first)
    np.testing.assert_array_equal(image, noise(40, 48))


@pytest.fixture
def victim():
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.Tanh(), torch.nn.Flatten(), torch.nn.Linear(144, 5)
    images = (1.4 * torch.rand(6, 3, 8, 8) - 0.2).clamp(0, 1)
    model = torch.nn.Sequential(*layers)
    return model, images, model(images).argmax(1)


@pytest.mark.parametrize("attack", ["fgsm", "pgd", "mifgsm"])
def test_an_attack_stays_within_epsilon_and_the_pixel_range(victim, attack):
    model, images, labels = victim
    seen, epsilon = [], 8 / 255
    with model.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach())):
        change = attacks.perturbation(attack, model, images, labels, range(6), epsilon)
    assert len(seen) == (1 if attack == "fgsm" else 20)
    assert change.abs().max() == pytest.approx(epsilon)
    assert all(x.min() >= 0 and x.max() <= 1 for x in seen)
    assert all((x - images).abs().max() <= epsilon + 1e-7 for x in seen)
    loss = attacks.cross_entropy_of(model, labels)
    assert loss((images + change).clamp(0, 1)) > loss(images)
    alone = attacks.perturbation(attack, model, images[4:5], labels[4:5], [4], epsilon)
    torch.testing.assert_close(alone, change[4:5])
    with pytest.raises(UserError, match="from 0 to 1"):
        attacks.perturbation(attack, model, 255 * images, labels, range(6), epsilon)


def test_mifgsm_follows_the_sum_of_normalised_gradients(victim):
    model, images, labels = victim
    attacked, momentum = images, 0
    for _ in range(5):
        gradient = torch.func.grad(attacks.cross_entropy_of(model, labels))(attacked)
        momentum = momentum + gradient / gradient.abs().mean((1, 2, 3), keepdim=True)
        attacked = (attacked + 0.2 * momentum.sign()).clamp(images - 0.5, images + 0.5).clamp(0, 1)
    change = attacks.perturbation("mifgsm", model, images, labels, (), 0.5, 0.2, 5)
    torch.testing.assert_close((images + change).clamp(0, 1), attacked)
    blind = attacks.perturbation("mifgsm", lambda x: model(0 * x), images, labels, (), 0.5)
    assert not blind.any()


@pytest.mark.parametrize(("band", "kept"), [("lowpass", slice(32)), ("highpass", slice(32, None))])
def test_the_bands_equal_scipys_dct(band, kept):
    change = torch.randn(1, 3, 224, 224, dtype=torch.float64)
    mask = np.zeros((224, 224))
    mask[kept, kept] = 1
    expected = scipy.fft.idctn(mask * scipy.fft.dctn(change.numpy(), axes=(2, 3)), axes=(2, 3))
    np.testing.assert_allclose(attacks.filtered(change, band), expected, atol=1e-10)

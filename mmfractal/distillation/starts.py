"""Where each fitted layer starts: as near to the teacher's as a closed form gets."""

import math
from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfractal.checkpoints.pretrained import spread_state

# Beside pixels of size 1, channels that hold this make the stem's first norm nearly linear.
_STEM_CONSTANT = 4.0
# A row of a downsampling filter keeps at least this share of the mean variance.
_FAINTEST_ROW = 0.07
# A norm with this bias gives the next layer the bias that it lacks.
_NORM_BIAS = 0.25
# Values of this mean and spread pass the SiLU and the mixer's norm almost linearly.
_VALUE_MEAN, _VALUE_SPREAD = 1.0, 0.25
_STEP_RANGE = (0.05, 0.7)
# In a weighted sum over the image, the values' mean would grow with the weights.
_WEIGHED_MEAN, _USUAL_STEP_BIAS, _SLOW_DECAY = 0.3, -2.5, -1.5


def token_scale(stream: Tensor) -> Tensor:
    """(..., C) -> (..., 1). Every reader normalises a token, so errors count relative to this."""
    return stream.var(-1, keepdim=True).add(1e-6).sqrt()


@torch.no_grad()
def stem_from_patches(stem: Any, embedding: Any) -> None:
    """Two convolutions as one 4 x 4 patch embedding.

    The first lays each 2 x 2 pixels out as x and -x, which pass the GELU whole since
    gelu(x) - gelu(-x) = x. A stem too narrow for that keeps its random start.
    """
    first, _, second = stem
    second.norm.load_state_dict(embedding.norm.state_dict())
    width = first.conv.out_channels
    if width < 26:
        return
    pixels = F.pad(torch.eye(12).view(12, 3, 2, 2), (1, 0, 1, 0))
    first.conv.weight.zero_()[:24] = torch.cat([pixels, -pixels])
    first.conv.bias.zero_()[24:] = _STEM_CONSTANT * (-1) ** torch.arange(width - 24)
    first.norm.weight[:24] = math.sqrt((24 + (width - 24) * _STEM_CONSTANT**2) / width)
    filters = F.pixel_unshuffle(embedding.proj.weight, 2)
    second.conv.weight.zero_()[:, :24, 1:, 1:] = torch.cat([filters, -filters], 1)
    second.conv.bias.copy_(embedding.proj.bias)


@torch.no_grad()
def downsample_from_merging(ours: Any, merging: Any, x: Tensor, target: Tensor) -> None:
    """Swin normalises four tokens and projects them. We project, and then normalise.

    The two agree if the projection's variance follows that of its input. So each row is scaled to
    make it follow, by non-negative least squares, and our norm's weight undoes the scaling.
    """
    rows = merging.reduction.weight * merging.norm.weight
    rows = rows - rows.mean(1, keepdim=True)
    filters = rows.unflatten(1, (2, 2, -1)).permute(0, 3, 2, 1)  # Swin's order is column, row
    ours.conv.weight.copy_(F.pad(filters, (1, 0, 1, 0)))
    ours.conv.bias.zero_()

    patches = F.unfold(x.permute(0, 3, 1, 2), 2, stride=2).mT.flatten(0, 1)
    shares = ((patches @ filters.flatten(1).T) / token_scale(patches)).square()
    gram, variances = shares.T @ shares, torch.ones_like(rows[:, 0])
    for _ in range(500):
        variances *= shares.sum(0) / (gram @ variances)
    ours.conv.weight *= (
        (variances / variances.mean()).clamp_min(_FAINTEST_ROW).sqrt().view(-1, 1, 1, 1)
    )

    found, wanted = ours(x).flatten(0, 2), target.flatten(0, 2)
    slope = ((found - found.mean(0)) * wanted).mean(0) / found.var(0)
    ours.norm.weight.copy_(slope)
    ours.norm.bias.copy_(wanted.mean(0) - slope * found.mean(0))


@torch.no_grad()
def mixer_as_average(
    block: Any, values: Tensor, x: Tensor, target: Tensor, attended: Tensor | None = None
) -> None:
    """Each channel averages one row of ``values`` (C, C) along the curve, at its own reach.

    Args:
        attended: (b, L, heads), the share of each head's attention that each token of x gets.
            The average then reaches over the whole image, and weighs the tokens as the head does.
    """
    mixer, width = block.mixer, x.shape[-1]
    rows = values[torch.arange(mixer.in_proj.out_features) % width]
    rows = rows - rows.mean(1, keepdim=True)
    found = F.layer_norm(x, (width,)).flatten(0, 2) @ rows.T
    gain = _VALUE_SPREAD / found.std(0)
    gain[0] = 0  # a constant channel, from which B and C start
    offset = (_VALUE_MEAN if attended is None else _WEIGHED_MEAN) - gain * found.mean(0)
    offset[0] = 2.2
    mixer.in_proj.weight.copy_(gain[:, None] * rows + offset[:, None] / (_NORM_BIAS * width))
    block.norm1.bias.fill_(_NORM_BIAS)
    mixer.out_norm.bias.fill_(_NORM_BIAS)
    mixer.conv.weight.zero_()[:, :, 1, 1] = 1
    mixer.factor_weight.mul_(0.3).unflatten(1, (2, -1))[:, :, :4:2, 0] = 0.35
    mixer.step_bias.uniform_(*map(math.log, _STEP_RANGE)).exp_().expm1_().log_()
    mixer.D.fill_(0.05)
    if attended is not None:
        _step_by_attention(mixer, block.norm1(x), attended)
    solve_projection(block, [(x, target)], ridge=1e-3)


def _step_by_attention(mixer: Any, x: Tensor, attended: Tensor) -> None:
    """A small step is about the exponential of its input, as a weight of attention is."""
    _, tokens, heads = attended.shape
    scores = (attended * tokens + 0.1).log().flatten(0, 1)
    u = F.silu(mixer.conv(mixer.in_proj(x))).flatten(0, 2)
    mean = u.mean(0)
    rows = _regression((u - mean).T @ (u - mean), (u - mean).T @ scores, ridge=0.01)
    heads = min(heads, mixer.step_down_weight.shape[1])
    mixer.step_down_weight[:, :heads] = rows[:heads]
    head_of = torch.arange(len(mean)) % x.shape[-1] * len(rows) // x.shape[-1]
    mixer.step_up_weight.mul_(0.1)[:, :, :heads] = 0.8 * F.one_hot(head_of, len(rows))[:, :heads]
    usual = mixer.step_up_weight @ (mixer.step_down_weight @ mean)[..., None]
    mixer.step_bias.copy_(_USUAL_STEP_BIAS - usual[..., 0])
    mixer.A_log.fill_(_SLOW_DECAY)


@torch.no_grad()
def mixer_from_vmamba(block: Any, theirs: Any) -> None:
    weights = block.mixer.state_dict() | theirs.mixer.state_dict()
    weights["factor_weight"] = spread_state(weights["factor_weight"], block.mixer.d_state)
    block.mixer.load_state_dict(weights)
    block.norm1.load_state_dict(theirs.norm1.state_dict())


@torch.no_grad()
def block_as_identity(block: Any, previous: Any) -> None:
    """It reads the stream as the block before it does, and adds nothing."""
    block.load_state_dict(previous.state_dict())
    for tensor in (block.mixer.out_proj.weight, block.mlp.fc2.weight, block.mlp.fc2.bias):
        tensor.zero_()


@torch.no_grad()
def solve_projection(block: Any, batches: Iterable[tuple[Tensor, Tensor]], ridge: float) -> None:
    """Ridge regression for the mixer's last layer, over batches of inputs and targets."""
    projection, seen = block.mixer.out_proj, list[Tensor]()
    gram = cross = projection.weight.new_zeros((), dtype=torch.float64)
    with projection.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
        for x, target in batches:
            block.mixer(block.norm1(x))
            scale = token_scale(target).flatten(0, 2)
            features = seen.pop().flatten(0, -2) / scale
            gram = gram + (features.T @ features).double()
            cross = cross + (features.T @ ((target - x).flatten(0, 2) / scale)).double()
    projection.weight.copy_(_regression(gram, cross, ridge))


def _regression(gram: Tensor, cross: Tensor, ridge: float) -> Tensor:
    """(in, in) and (in, out) -> weights (out, in)."""
    damping = ridge * gram.diagonal().mean() * torch.eye(len(gram), device=gram.device)
    return torch.linalg.solve(gram + damping, cross).T

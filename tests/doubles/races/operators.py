"""Each of many operators races with a write of its input and with a read of its output, and runs beside itself.

The expectations are model-labelled: every lambda's line races with the line that its list names, and with no other.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F

torch.backends.cudnn.enabled = False
torch.backends.cuda.enable_cudnn_sdp(False)

SIDE = torch.cuda.Stream()
OTHER, ROW = torch.ones(256, 256, device="cuda"), torch.ones(256, device="cuda")
INDEX, ROWS, MASK = OTHER.long(), ROW.long(), OTHER > 0
ADAM = {"lr": 0.1, "beta1": 0.9, "beta2": 0.9, "weight_decay": 0, "eps": 1e-8, "amsgrad": False, "maximize": False}

Operator = Callable[[torch.Tensor], object]


def images(x: torch.Tensor) -> torch.Tensor:
    return x.view(4, 16, 32, 32)


def heads(x: torch.Tensor) -> torch.Tensor:
    return x.view(torch.bfloat16).view(2, 4, 128, 128)


# Each races with `write` and with `read`.
READERS: list[Operator] = [
    lambda x: x.softmax(-1),
    lambda x: x.softmax(0),
    lambda x: F.layer_norm(x, (256,), ROW, ROW),
    lambda x: F.rms_norm(x, (256,), ROW),
    lambda x: F.group_norm(x.view(4, 64, 256), 4),
    lambda x: F.batch_norm(x, ROW.clone(), ROW.clone(), ROW, ROW, True),
    lambda x: F.batch_norm(images(x), ROW[:16], ROW[:16]),
    lambda x: F.dropout(x, 0.1),
    lambda x: F.gelu(x),
    lambda x: F.embedding(ROWS, x),
    lambda x: F.cross_entropy(x, ROWS),
    lambda x: F.nll_loss(x, ROWS),
    lambda x: F.mse_loss(x, OTHER),
    lambda x: F.max_pool2d(images(x), 2),
    lambda x: F.avg_pool2d(images(x), 2),
    lambda x: F.adaptive_avg_pool2d(images(x), 4),
    lambda x: F.interpolate(images(x), scale_factor=2, mode="bilinear"),
    lambda x: F.conv2d(images(x), OTHER.view(-1)[:2304].view(16, 16, 3, 3)),
    lambda x: F.pad(x, (1, 1)),
    lambda x: F.pad(x[None], (1, 1), mode="reflect"),
    lambda x: F.scaled_dot_product_attention(
        x.view(2, 4, 128, 64), OTHER.view(2, 4, 128, 64), OTHER.view(2, 4, 128, 64)
    ),
    lambda x: F.linear(x, OTHER, ROW),
    lambda x: F.normalize(x),
    lambda x: x.cumsum(1),
    lambda x: x.cumsum(0),
    lambda x: x.view(-1).cumsum(0),
    lambda x: x.sort(1),
    lambda x: x.view(-1).sort(),
    lambda x: x.topk(5),
    lambda x: x.argmax(1),
    lambda x: x.max(1),
    lambda x: x.sum(),
    lambda x: x.mean(0),
    lambda x: x.var(1),
    lambda x: x.norm(),
    lambda x: x.t().contiguous(),
    lambda x: x.half(),
    lambda x: x + ROW,
    lambda x: x * OTHER.t(),
    lambda x: x.gather(1, INDEX),
    lambda x: OTHER.scatter(1, INDEX, x),
    lambda x: OTHER.scatter_add(1, INDEX, x),
    lambda x: OTHER.index_add(0, ROWS, x),
    lambda x: OTHER.index_copy(0, ROWS, x),
    lambda x: x.index_select(0, ROWS),
    lambda x: x.index_select(1, ROWS),
    lambda x: x[ROWS],
    lambda x: x[:, ROWS],
    lambda x: x.masked_fill(MASK, 0),
    lambda x: torch.where(MASK, x, OTHER),
    lambda x: x.tril(),
    lambda x: x.flip(0),
    lambda x: x.roll(1, 0),
    lambda x: x.repeat(2, 1),
    lambda x: torch.cat([OTHER, x]),
    lambda x: torch.cat([OTHER, x], 1),
    lambda x: torch.stack([x, OTHER]),
    lambda x: x.clamp(0, 1),
    lambda x: x.clone(),
    lambda x: x[::2].clone(),
    lambda x: torch.addcmul(OTHER, x, OTHER),
    lambda x: torch.lerp(x, OTHER, 0.5),
    lambda x: torch.bmm(x[None], OTHER[None]),
    lambda x: x @ ROW,
    lambda x: x[0] @ ROW,
    lambda x: torch.einsum("ij,jk->ik", x, OTHER),
    lambda x: torch._foreach_norm([x, OTHER]),
    lambda x: torch._foreach_mul([x, OTHER], 2),
    lambda x: torch.bernoulli(x),
    lambda x: x > OTHER,
    lambda x: x.pow(3),
    lambda x: torch.searchsorted(ROW, x),
    lambda x: x.histc(10, 0, 1),
    lambda x: F.grid_sample(images(x), OTHER.view(-1)[:8192].view(4, 32, 32, 2), align_corners=False),
    lambda x: F.unfold(images(x), 3),
    lambda x: F.binary_cross_entropy_with_logits(x, OTHER),
    lambda x: F.glu(x),
    lambda x: F.prelu(x, ROW),
    lambda x: F.scaled_dot_product_attention(heads(x), *[heads(OTHER)] * 2),
    lambda x: F.scaled_dot_product_attention(heads(OTHER)[:, :, :1], *[heads(x)] * 2),
    lambda x: x.take(ROWS),
    lambda x: OTHER.index_copy(1, ROWS, x),
    lambda x: OTHER.index_add(1, ROWS, x),
    lambda x: OTHER.scatter_reduce(1, INDEX, x, "amax"),
    lambda x: F.embedding_bag(INDEX, x),
    lambda x: x.cummax(1),
    lambda x: x.median(1),
    lambda x: x.kthvalue(3),
    lambda x: x.logsumexp(1),
    lambda x: torch.cdist(x, OTHER),
    lambda x: F.conv2d(images(x), OTHER.view(-1)[:144].view(16, 1, 3, 3), groups=16),
    lambda x: F.instance_norm(images(x)),
    lambda x: F.batch_norm(images(x).permute(0, 3, 1, 2), None, None, training=True),
    lambda x: torch.aminmax(x),
    lambda x: torch.var_mean(x, 1),
    lambda x: x.repeat_interleave(2, 0),
    lambda x: torch.outer(x[0], ROW),
    lambda x: torch.cross(x[:, :3], OTHER[:, :3], dim=1),
    lambda x: torch.complex(x, OTHER),
]

# Each races with `read`.
WRITERS: list[Operator] = [
    lambda x: x.scatter_(1, INDEX, OTHER),
    lambda x: x.scatter_add_(1, INDEX, OTHER),
    lambda x: x.index_add_(0, ROWS, OTHER),
    lambda x: x.index_copy_(0, ROWS, OTHER),
    lambda x: x.index_fill_(0, ROWS, 1),
    lambda x: x.index_put_((ROWS,), OTHER),
    lambda x: x.masked_fill_(MASK, 1),
    lambda x: x.copy_(OTHER.t()),
    lambda x: x.t().mul_(OTHER),
    lambda x: x.add_(ROW),
    lambda x: x.normal_(),
    lambda x: x.uniform_(),
    lambda x: x.tril_(),
    lambda x: x.addmm_(OTHER, OTHER),
    lambda x: x.clamp_(0, 1),
    lambda x: x.scatter_(1, INDEX, 1.0),
    lambda x: x.index_copy_(1, ROWS, OTHER),
    lambda x: x.index_add_(1, ROWS, OTHER),
    lambda x: x.put_(ROWS, ROW),
    lambda x: x.index_put_((ROWS,), OTHER, accumulate=True),
    lambda x: x.masked_scatter_(MASK, OTHER),
    lambda x: x.bernoulli_(0.5),
    lambda x: x.fill_diagonal_(1),
    lambda x: F.dropout(x, 0.1, True, True),
    lambda x: torch.sum(OTHER, 0, out=x[0]),
    lambda x: torch._foreach_copy_([x], [OTHER]),
    lambda x: torch._foreach_lerp_([x], [OTHER], 0.1),
    lambda x: torch._foreach_addcdiv_([x], [OTHER], [OTHER], 1),
    lambda x: torch._foreach_zero_([x]),
    lambda x: torch._foreach_mul_([x], ROW[0]),
    lambda x: torch.softmax(OTHER, -1, out=x),
    lambda x: torch.cumsum(OTHER, 1, out=x),
    lambda x: torch.cat([OTHER[:128], OTHER[128:]], out=x),
    lambda x: torch.index_select(OTHER, 0, ROWS, out=x),
    lambda x: torch.gather(OTHER, 1, INDEX, out=x),
    lambda x: torch._foreach_add_([x], [OTHER]),
    lambda x: torch._fused_adam_([x], [OTHER], [OTHER + 1], [OTHER + 1], [], [ROW[0]], **ADAM),
]


def write(x: torch.Tensor) -> object:
    return x.mul_(0.5)


def read(x: object) -> object:
    return torch.mul(x[0] if isinstance(x, tuple | list) else x, 2)


def read_inputs() -> object:
    return [it * 2 for it in (OTHER, ROW, INDEX, ROWS, MASK)]


def side_by_side(first: Operator, second: Callable[[torch.Tensor, object], object], *shape: int) -> object:
    x = torch.ones(*shape, 256, 256, device="cuda")
    torch.cuda.synchronize()
    result = first(x)
    with torch.cuda.stream(SIDE):
        results = result, second(x, result)
    torch.cuda.synchronize()
    return results


def try_reader(reader: Operator) -> None:
    side_by_side(write, lambda x, _: reader(x))
    side_by_side(reader, lambda _, result: read(result))
    side_by_side(reader, lambda x, _: (reader(x), x * 2, read_inputs()))


def try_writer(writer: Operator) -> None:
    side_by_side(writer, lambda x, _: read(x))
    side_by_side(lambda x: writer(x[0]), lambda x, _: (writer(x[1]), x[1] * 2, read_inputs()), 2)


for each in READERS:
    try_reader(each)
for each in WRITERS:
    try_writer(each)
# Its kernel takes the unwritten result as an input too, and does not read it.
torch.quantize_per_channel(OTHER, ROW, ROWS, 0, torch.qint8).dequantize()

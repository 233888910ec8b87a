"""Models beyond the zoo's, with seeded weights."""

import mxnet as mx

from subgraph_ext.api.model import as_model
from subgraph_ext.testing.builder import Builder

sym = mx.sym


def unit(b, x, channels, size=1, relu=True, **attrs):
    y = b.batch_norm(b.conv(x, channels, (size, size), no_bias=True, **attrs), fix_gamma=False)
    return sym.Activation(y, act_type="relu") if relu else y


def stem(b, batch, channels, size):
    y = unit(b, b.input((batch, 3, 224, 224)), channels, size, stride=(2, 2))
    return sym.Pooling(y, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max")


def head(b, x):
    return b.model(b.dense(sym.Pooling(x, global_pool=True, kernel=(1, 1), pool_type="avg"), 1000))


def resnext50(batch):
    b = Builder()
    y = stem(b, batch, 64, 7)
    for stage, blocks in enumerate((3, 4, 6, 3)):
        width = 128 << stage
        for block in range(blocks):
            stride = (2, 2) if stage and not block else (1, 1)
            inner = unit(b, unit(b, y, width), width, 3, num_group=32, stride=stride)
            shortcut = y if block else unit(b, y, 2 * width, relu=False, stride=stride)
            y = sym.Activation(unit(b, inner, 2 * width, relu=False) + shortcut, act_type="relu")
    return head(b, y)


def shufflenet_v2(batch):
    b = Builder()

    def filtered(x, stride):
        channels = b.shape(x)[1]
        return unit(b, x, channels, 3, relu=False, num_group=channels, stride=(stride, stride))

    y = stem(b, batch, 24, 3)
    for half, blocks in ((58, 4), (116, 8), (232, 4)):
        for block in range(blocks):
            left, right = (
                sym.split(y, num_outputs=2) if block else (unit(b, filtered(y, 2), half), y)
            )
            right = unit(b, filtered(unit(b, right, half), 1 if block else 2), half)
            grouped = sym.Reshape(sym.concat(left, right), shape=(0, -4, 2, -1, -2))
            y = sym.Reshape(sym.swapaxes(grouped, 1, 2), shape=(0, -3, -2))
    return head(b, unit(b, y, 1024))


def unet(batch):
    b = Builder()
    y, skips = b.input((batch, 3, 256, 256)), []
    for width in (32, 64, 128, 256):
        skips.append(unit(b, unit(b, y, width, 3), width, 3))
        y = sym.Pooling(skips[-1], kernel=(2, 2), stride=(2, 2), pool_type="max")
    y = unit(b, unit(b, y, 512, 3), 512, 3)
    for width in (256, 128, 64, 32):
        up = sym.Deconvolution(
            y, b.weight((2 * width, width, 2, 2)), kernel=(2, 2), stride=(2, 2), num_filter=width
        )
        y = unit(b, unit(b, sym.concat(skips.pop(), up), width, 3), width, 3)
    return b.model(b.conv(y, 2, (1, 1)))


def interleaved(batch):
    """Thirteen short regions, with an operator between them that MXNet runs on its OpenMP team."""
    b = Builder()
    y = stem(b, batch, 32, 3)
    y = unit(b, y, 32, 3, stride=(2, 2))
    for _ in range(12):
        y = unit(
            b,
            unit(b, unit(b, sym.cumsum(y, axis=1) / 4, 192), 192, 3, num_group=192),
            32,
            relu=False,
        )
    return head(b, y)


def trained_resnet50(batch):
    """timm/resnet50.a1_in1k (Apache-2.0) on a photograph: its ReLUs leave a real model's zeros."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file
    from skimage import data

    weights = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    params = {}

    def param(name):
        params[name] = weights[name]
        return mx.sym.var(name)

    def layer(x, conv, norm, stride=1):
        filters, _, size, _ = weights[f"{conv}.weight"].shape
        x = mx.sym.Convolution(
            x, param(f"{conv}.weight"), no_bias=True, num_filter=filters,
            kernel=(size, size), stride=(stride, stride), pad=(size // 2, size // 2),
        )  # fmt: skip
        roles = ("weight", "bias", "running_mean", "running_var")
        return mx.sym.BatchNorm(
            x, *(param(f"{norm}.{role}") for role in roles), eps=1e-5, fix_gamma=False
        )

    def relu(x):
        return mx.sym.Activation(x, "relu")

    x = relu(layer(mx.sym.var("data"), "conv1", "bn1", 2))
    x = mx.sym.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type="max")
    for stage, count in enumerate((3, 4, 6, 3), 1):
        for index in range(count):
            at, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            y = relu(layer(x, f"{at}.conv1", f"{at}.bn1"))
            y = relu(layer(y, f"{at}.conv2", f"{at}.bn2", stride))
            if index == 0:
                x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
            x = relu(layer(y, f"{at}.conv3", f"{at}.bn3") + x)
    x = mx.sym.flatten(mx.sym.Pooling(x, kernel=(7, 7), global_pool=True, pool_type="avg"))
    x = mx.sym.FullyConnected(x, param("fc.weight"), param("fc.bias"), num_hidden=1000)
    pixels = (data.chelsea()[38:262, 113:337] / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return as_model(x, [pixels.transpose(2, 0, 1)[None].repeat(batch, 0)], params)

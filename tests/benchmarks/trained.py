"""Models with trained weights from huggingface.co, all under the Apache-2.0 licence."""

import mxnet as mx
import numpy as np
from mxnet.gluon import nn

from subgraph_ext.api.model import as_model

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


def download(repository):
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download(repository, "model.safetensors"))


def normalised(photos):
    pixels = (photos / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(pixels.transpose(0, 3, 1, 2), np.float32)


def resnet(depth, sample):
    """timm/resnet18.a1_in1k or timm/resnet50.a1_in1k."""
    weights = download(f"timm/resnet{depth}.a1_in1k")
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
    for stage, count in enumerate((3, 4, 6, 3) if depth == 50 else (2, 2, 2, 2), 1):
        for index in range(count):
            at, stride = f"layer{stage}.{index}", 2 if stage > 1 and index == 0 else 1
            y, strides = x, (1, stride, 1) if depth == 50 else (stride, 1)
            for k, each in enumerate(strides, 1):
                y = layer(relu(y) if k > 1 else y, f"{at}.conv{k}", f"{at}.bn{k}", each)
            if f"{at}.downsample.0.weight" in weights:
                x = layer(x, f"{at}.downsample.0", f"{at}.downsample.1", stride)
            x = relu(y + x)
    x = mx.sym.flatten(mx.sym.Pooling(x, kernel=(7, 7), global_pool=True, pool_type="avg"))
    x = mx.sym.FullyConnected(x, param("fc.weight"), param("fc.bias"), num_hidden=1000)
    return as_model(x, [sample], params)


class Sentiment(nn.HybridBlock):
    """DistilBERT for one sentence, as (tokens,). It needs MXNet 1.9."""

    def __init__(self):
        super().__init__()
        weights = {
            key.removeprefix("distilbert."): value for key, value in download(SENTIMENT).items()
        }
        self._layers = {}
        for name in (key.removesuffix(".weight") for key in weights if key.endswith(".weight")):
            weight, bias = weights[f"{name}.weight"], weights.get(f"{name}.bias")
            if bias is None:
                layer = nn.Embedding(*weight.shape)
            elif weight.ndim == 1:
                layer = nn.LayerNorm(epsilon=1e-12, in_channels=len(weight))
            else:
                layer = nn.Dense(len(weight), in_units=weight.shape[1])
            layer.initialize(mx.init.Zero())
            for param, value in zip(layer.collect_params().values(), (weight, bias)):
                param.set_data(mx.nd.array(value))
            self.register_child(layer)
            self._layers[name] = layer

    def hybrid_forward(self, F, ids):
        def run(name, x):
            return self._layers[name](x)

        def by_head(name, x):
            return F.transpose(run(name, x).reshape((0, 12, 64)), (1, 0, 2))

        x = run("embeddings.word_embeddings", ids)
        x = x + run("embeddings.position_embeddings", F.contrib.arange_like(ids, axis=0))
        x = run("embeddings.LayerNorm", x)
        for at in (f"transformer.layer.{index}" for index in range(6)):
            q, k, v = (by_head(f"{at}.attention.{each}_lin", x) for each in "qkv")
            mixed = F.batch_dot(F.softmax(F.batch_dot(q, k, transpose_b=True) / 8), v)
            mixed = run(f"{at}.attention.out_lin", F.transpose(mixed, (1, 0, 2)).reshape((0, -1)))
            x = run(f"{at}.sa_layer_norm", x + mixed)
            inner = F.LeakyReLU(run(f"{at}.ffn.lin1", x), act_type="gelu")
            x = run(f"{at}.output_layer_norm", x + run(f"{at}.ffn.lin2", inner))
        return run("classifier", F.relu(run("pre_classifier", F.slice_axis(x, 0, 0, 1))))

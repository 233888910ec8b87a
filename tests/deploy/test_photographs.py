"""A photograph gives the input that MXNet's own steps give, in every command."""

import io
import json
import time
from concurrent.futures import ThreadPoolExecutor

import mxnet as mx
import numpy as np
import pytest
from helpers import small_net

from subgraph_ext import Predictor
from subgraph_ext.api.model import as_model
from subgraph_ext.automatic import options
from subgraph_ext.deploy import decoding
from subgraph_ext.deploy.models import Model
from subgraph_ext.deploy.photographs import Preparation, names_in
from subgraph_ext.testing.builder import Builder
from subgraph_ext.tools.cli import main


@pytest.mark.parametrize(("resize", "crop"), [(24, 19), (70, 64), (16, 20)])
def test_the_pixels_are_mxnets(photos, classic, resize, crop):
    names = names_in(photos)
    assert len(names) == 6
    for name in names:
        image = mx.image.resize_short(mx.image.imread(str(photos / name)), resize, interp=1)
        expected = mx.image.center_crop(image, (crop, crop))[0].asnumpy()
        prepare = Preparation({"resize": [resize], "crop": [crop]}, (1, crop, crop, 3))
        difference = np.abs(prepare((photos / name).read_bytes()) - expected)
        # OpenCV's releases round cubic scaling differently, which only a small image gets.
        assert difference.max() <= (crop > resize), name


def test_levels_channels_and_their_order(photos, classic):
    path = photos / "clear.PNG"
    image = mx.image.imread(str(path))
    pixels, mean = image.asnumpy().transpose(2, 0, 1), np.array([104, 117, 123]).reshape(3, 1, 1)
    tensor = mx.nd.image.normalize(mx.nd.image.to_tensor(image), (0.5, 0.4, 0.3), (0.25,) * 3)
    for settings, sample, expected in [
        ({"mean": [0.5, 0.4, 0.3], "std": [0.25]}, None, tensor.asnumpy()),
        ({"mean": [104, 117, 123], "std": [1], "bgr": True}, None, pixels[::-1] - mean),
        ({"std": [255]}, (1, 1, 9, 9), mx.image.imread(str(path), 0).asnumpy()[None, ..., 0] / 255),
    ]:
        assert np.allclose(Preparation(settings, sample)(path.read_bytes()), expected, atol=1e-6)


def test_too_many_pixels_are_refused_before_decoding(photos, monkeypatch):
    import cv2
    from PIL import Image

    def png(*size):
        Image.new("1", size).save(file := io.BytesIO(), "PNG")
        return file.getvalue()

    prepare = Preparation({"resize": [256]}, None)
    with pytest.raises(ValueError, match="would be resized to"):
        prepare(png(1, 9000))
    monkeypatch.delattr(cv2, "imdecode")
    with pytest.raises(ValueError, match="9000x9000 pixels, and the limit"):
        prepare(png(9000, 9000))
    with pytest.raises(ValueError, match="truncated"):
        prepare((photos / "turned.JPEG").read_bytes()[:-50])
    with pytest.raises(ValueError, match="damaged, or none of JPEG"):
        prepare(b"<html>")


def saved_as(photos, kind, **how):
    from PIL import Image

    Image.open(photos / "=plain.jpg").resize((143, 131)).save(file := io.BytesIO(), kind, **how)
    return file.getvalue()


def test_odd_but_sound_files_give_mxnets_pixels(photos, classic):
    from PIL import PngImagePlugin

    text, jpeg = PngImagePlugin.PngInfo(), saved_as(photos, "JPEG")
    text.add_text("note", "x" * (2 << 20), zip=True)
    for content in [
        *(saved_as(photos, "TIFF", tiffinfo={274: turn}) for turn in range(1, 9)),
        saved_as(photos, "PNG", pnginfo=text),
        jpeg + b"a phone's video",
        jpeg[:-2] + bytes(30) + jpeg[-2:],
        jpeg[:20] + bytes(12) + jpeg[20:],
    ]:
        found = Preparation({"std": [1]}, (1, 9, 9, 3))(content)
        assert np.array_equal(found, mx.image.imdecode(content).asnumpy())


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_with_a_part_missing_is_refused(photos, progressive):
    whole = saved_as(photos, "JPEG", progressive=progressive)
    start, rest = whole[: (cut := len(whole) * 2 // 3)], whole[cut + 200 :]
    for content in (start, start + whole[-2:], start + rest, start + bytes(200) + rest):
        with pytest.raises(ValueError, match="truncated or damaged"):
            Preparation({"std": [1]}, None)(content)


def test_photographs_wait_for_the_memory_to_decode_them(photos, monkeypatch):
    content, inside, seen = saved_as(photos, "PNG"), [], []

    def of_pixels(preparation, pixels):
        inside.append(None)
        time.sleep(0.02)
        seen.append(len(inside))
        inside.pop()

    monkeypatch.setattr(decoding, "MAX_BYTES", 2 * 30 * 143 * 131)
    monkeypatch.setattr(Preparation, "of_pixels", of_pixels)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(Preparation({"std": [1]}, None), [content] * 6))
    assert len(seen) == 6 and max(seen) <= 2


def test_optimize_saves_the_flags_for_calibrating_and_checking(
    photos, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    net, x = small_net()
    as_model(net, [x]).save("model")
    assert main(["check", "model", "--calibration", str(photos)]) == 2
    assert "--resize" in capsys.readouterr().err
    flags = ["--resize", "20", "--crop", "16", "--mean", "0.5", "--std", "0.25"]
    assert (
        main(
            [
                "optimize",
                "model",
                "int8",
                "-o",
                "precision=int8",
                "--calibration",
                str(photos),
                *flags,
            ]
        )
        == 0
    )
    assert main(["optimize", "model", "fast", *flags]) == 0
    for prefix in ("int8", "fast"):
        signature = Predictor(prefix)._described()
        assert signature.photographs == {"resize": [20], "crop": [16], "mean": [0.5], "std": [0.25]}
        assert signature.inputs[0].sample == (1, 3, 16, 16)
    capsys.readouterr()
    assert main(["check", "model", "--input", str(photos / "grey.Jpg"), "--json", *flags]) == 0
    assert json.loads(capsys.readouterr().out)["ok"]
    assert main(["explain", "fast", "--input", str(photos / "grey.Jpg")]) == 0


def test_a_scripts_options_calibrate_on_photographs(photos):
    text = f"precision=int8 calibration={photos}"
    given, _ = options.parse("onednn_ext", f"{text} resize=20 crop=16 mean=1,2,3 bgr=true")
    prepare = Preparation({"resize": [20], "crop": [16], "mean": [1, 2, 3], "bgr": True}, None)
    expected = [prepare((photos / name).read_bytes())[None] for name in names_in(photos)]
    assert np.array_equal([each.batch for each in given["calibration"]], expected)
    for more, cause in [("", "add the options resize"), ("crop=big", "'crop' cannot be 'big'")]:
        with pytest.raises(ValueError, match=cause):
            options.parse("onednn_ext", f"{text} {more}")


@pytest.mark.parametrize("shape", [(1, 16, 16, 3), (1, 1, 16, 16)])
def test_the_models_shapes_show_where_the_channels_go(tmp_path, classic, shape):
    pytest.importorskip("cv2")
    b = Builder()
    x = b.input(shape)
    b.model(b.conv(mx.sym.transpose(x, (0, 3, 1, 2)) if shape[3] == 3 else x, 4)).save(
        tmp_path / "m"
    )
    assert main(["optimize", str(tmp_path / "m"), str(tmp_path / "fast"), "--crop", "16"]) == 0
    assert Predictor(tmp_path / "fast")._described().inputs[0].sample == shape
    assert Model(Predictor(tmp_path / "m"), {"crop": [16]}).preparation.made_up().shape == shape


def test_a_grey_model_that_reshapes_its_input_gets_no_colour(tmp_path, classic):
    pytest.importorskip("cv2")
    b = Builder()
    b.model(b.dense(mx.sym.reshape(b.input((1, 1, 4, 4)), (-1, 16)), 2)).save(tmp_path / "m")
    assert main(["optimize", str(tmp_path / "m"), str(tmp_path / "fast"), "--crop", "4"]) == 0
    for prefix in ("m", "fast"):
        assert Model(Predictor(tmp_path / prefix), {"crop": [4]}).preparation.channels == 1

"""Each network with random weights, run plainly and as Swath runs it. It needs torch and NumPy."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import nn

from swath.nets import device, engine, fusion, gans, memory, ptv3, training, voxels
from swath.nets.attention import Attention
from swath.nets.cnn import Cnn2d, Cnn3d
from swath.nets.photos import PhotoClassifier
from swath.nets.svm import Svm

_DATES, _BANDS, _CLASSES = 12, 4, 6
_CNN = {"patch": 5, "kernel": 3, "filters": [32, 64], "depth": 5}


@dataclass
class Case:
    net: nn.Module
    inputs: list[torch.Tensor]
    plain: Callable[..., torch.Tensor]  # of the inputs, on the network's device
    fast: Callable[..., torch.Tensor]  # the same
    tolerance: float  # of the mean difference in half precision
    own: nn.Module | None = None  # what `fast` runs, if that is not `net`

    def to(self, where):
        for net in filter(None, [self.net, self.own]):
            net.to(where).eval()

    def plainly(self, where, tiles=1):
        """Float32 and eager, one tile after the other."""
        self.to(where)
        with torch.inference_mode():
            return [self.plain(*(x.to(where) for x in self.inputs)).cpu() for _ in range(tiles)][-1]

    def by_engine(self, where, tiles=1):
        def compute(_):
            return device.fetch([self.fast(*(device.send(x, where) for x in self.inputs))])[0]

        self.to(where)
        found = []
        engine.each(compute, range(tiles), lambda it: found.__setitem__(slice(None), [it]))
        return found[0]


def difference(found, expected):
    """The share of labels that differ, or the mean difference as a part of the values' spread."""
    if not expected.is_floating_point():
        return (found != expected).float().mean().item()
    return ((found - expected).abs().mean() / expected.std()).item()


def _classifier(net, side, *more):
    for layer in net.modules():
        if isinstance(layer, nn.Conv2d | nn.Conv3d):
            nn.init.kaiming_normal_(layer.weight)
    classify, values = engine.Classify(net), torch.randn(1, _DATES, _BANDS, side, side)
    if more:
        values[:, ::3, :, : side // 2] = torch.nan
    tolerance = 0 if net.exact else 0.003
    plain, fast = (lambda *x: net(*x).softmax(1).max(1)[1]), (lambda *x: classify(*x)[0])
    return Case(net, [values, *more], plain, fast, tolerance, classify)


def _attention(side):
    days = torch.arange(_DATES) * 20.0
    net = Attention(days.tolist(), [_BANDS], _CLASSES, patch=3, filters=[32, 64])
    return _classifier(net, side, days[None])


def _svm(side):
    net = Svm(_DATES, _BANDS, _CLASSES, vectors=700)
    state = {name: torch.randn_like(own) for name, own in net.state_dict().items()}
    fixed = {"gamma": torch.tensor(1 / 48), "temperature": torch.ones(())}
    net.load_state_dict(state | fixed)
    return _classifier(net, side)


def fusion_inputs(side, bands=3):
    half, slots = (side // 2,) * 2, fusion.SLOTS
    return [
        torch.randn(1, slots, bands, side, side),
        torch.rand(1, slots, side, side),
        torch.rand(1, slots, side, side) * 40,
        torch.rand(1, fusion.SCALES * (bands + 1), *half) * 0.9,
        torch.randn(1, 5, *half),
        torch.randn(1, slots, 5, *half),
        torch.randn(1, 2),
    ]


def _fusion(side):
    net = fusion.Fusion(_BANDS, 2, filters=32)
    for layer in (net.weigh, net.head):
        nn.init.normal_(layer.weight, 0, 0.15)

    def fast(*x):
        return engine.in_pieces(net, net, x, halo=fusion.REACH, cached=fusion.PIECE)[0]

    return Case(net, fusion_inputs(side, _BANDS), lambda *x: net(*x)[0], fast, 0.001)


def _unet(side):
    patch = min(side // 8, 256)
    net = gans.UNet(8, _BANDS, patch=patch, filters=min(side // 16, 64))

    def piece(x):
        return [net(x.contiguous(memory_format=torch.channels_last)).float()]

    def fast(x):
        return engine.in_pieces(net, piece, [x], halo=patch, step=patch)[0]

    return Case(net, [torch.randn(1, 8, side, side)], net, fast, 0.002)


def _points(size, side):
    """Rolling ground, with a point for every fourth pixel that a raster of this side has."""
    net, across = ptv3.PointTransformer(ptv3.SIZES[size], 6, _CLASSES), torch.arange(side // 2)
    x, y = torch.cartesian_prod(across, across).T
    z = 20 + 8 * (x / 9).sin() + 8 * (y / 13).cos() + 3 * torch.rand(len(x))

    def fast(*inputs):
        with device.mixed(inputs[0].device):
            return net(*inputs).float()

    inputs = [torch.randn(len(x), 6), voxels.z_order(torch.stack([x, y, z], 1))]
    return Case(net, inputs, net, fast, 0.03)


def _photos(side):
    import timm

    body = timm.create_model("mobilenetv3_large_100", num_classes=0)
    net = PhotoClassifier(body, ("conv_stem", 16), _CLASSES, ([0.5] * 3, [0.25] * 3))
    nn.init.normal_(net.head.weight, 0, 0.1)

    def plain(pixels):
        return net.head(body(((pixels - net.mean) / net.deviation).permute(0, 3, 1, 2)))

    def fast(pixels):
        return torch.cat(memory.in_batches(net, "photos", pixels, lambda some: net(some)[0]))

    pixels = torch.randint(256, (side // 16, 224, 224, 3), dtype=torch.uint8)
    return Case(net, [pixels], plain, fast, 0.05)


NETWORKS = {
    "attention": _attention,
    "cnn2d": lambda side: _classifier(Cnn2d(_DATES, _BANDS, _CLASSES, **_CNN), side),
    "cnn3d": lambda side: _classifier(Cnn3d(_DATES, _BANDS, _CLASSES, **_CNN), side),
    "svm": _svm,
    "fusion": _fusion,
    "unet": _unet,
    "compact": lambda side: _points("compact", side),
    "standard": lambda side: _points("standard", side),
} | ({"mobilenet": _photos} if find_spec("timm") else {})


def case(name, side):
    with training.seeded(0):
        return NETWORKS[name](side)

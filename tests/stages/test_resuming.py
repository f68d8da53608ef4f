"""Interrupted work goes on from what it has kept, to the very same result."""

import pytest

from swath.nets import checkpoints
from swath.stages.crops import features
from swath.store.checkpoints import Slot
from tests import make


def test_crop_training_resumes(farm, monkeypatch):
    def train(name):
        (item,) = farm.train("crops", "scenes", labels="labels", name=name, epochs=3).items
        return item.assets["weights"]["file:checksum"]

    whole = train("whole")
    make.interrupt(monkeypatch, Slot, "write", after=1)
    with pytest.raises(KeyboardInterrupt):
        train("cut")
    found, restore = [], checkpoints.restore
    monkeypatch.setattr(checkpoints, "restore", lambda *a: found.append(restore(*a)) or found[-1])
    assert (train("cut"), bool(found[0])) == (whole, True)
    assert not (farm.root / "checkpoints").exists()


def test_a_large_map_resumes_from_its_finished_shards(farm, tmp_path, monkeypatch):
    farm.ingest(make.season(tmp_path / "wide", shape=(20, 5000)), "wide", scale=0.0001)
    (whole,) = farm.predict("cnn", "wide", to="whole").items
    make.interrupt(monkeypatch, Slot, "write", after=2)
    with pytest.raises(KeyboardInterrupt):
        farm.predict("cnn", "wide", to="cut")
    columns, read = [], features.read
    monkeypatch.setattr(features, "read", lambda *a: columns.append(a[2].col) or read(*a))
    (cut,) = farm.predict("cnn", "wide", to="cut").items
    assert min(columns) == 4096
    assert make.stored_files(farm, cut) == make.stored_files(farm, whole)

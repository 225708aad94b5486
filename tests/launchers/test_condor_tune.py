import hashlib
import os
import pickle
import sys
from pathlib import Path

import pytest

from snaketune import SnaketuneError
from snaketune.launchers import dict_hash, move_trials, torch_unpickle
from snaketune.model.records import Draw
from snaketune.store.tree import Tree


def test_dict_hash_is_condor_tunes():
    assert dict_hash({"b": [0.5], "a": 1}) == hashlib.md5(b'{"a": 1, "b": [0.5]}').hexdigest()


def test_move_trials_overwrites_no_earlier_trial():
    move_trials()
    for text in ("first", "second"):
        Path("tune/trials/abc").mkdir(parents=True)
        Path("tune/trials/abc/model").write_text(text)
        move_trials()
    assert os.listdir("tune/trials") == []
    assert sorted(p.read_text() for p in Path("tune/old").glob("*/model")) == ["first", "second"]


def test_a_sweep_forgets_moved_trials_and_a_running_one_keeps_them():
    tree = Tree("other")
    tree.create()
    tree.add(Draw(**dict.fromkeys(Draw._fields) | {"number": 0, "hash": "abc", "params": {}}))
    assert tree.driver_lock.acquire()
    with pytest.raises(SnaketuneError, match=f"pid {os.getpid()}"):
        move_trials("other")
    tree.driver_lock.release()
    move_trials(Path("other"))
    assert (tree.scan().draws, os.listdir("other/old")) == ({}, ["abc"])


def test_a_pickle_without_tensors_needs_no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    Path("plain.pkl").write_bytes(pickle.dumps({"loss": 0.5}))
    assert torch_unpickle("plain.pkl") == {"loss": 0.5}
    Path("tensor.pkl").write_bytes(b"ctorch._utils\n_rebuild_tensor_v2\n.")
    with pytest.raises(SnaketuneError, match="pip install torch"):
        torch_unpickle("tensor.pkl")


@pytest.mark.torch
@pytest.mark.parametrize("writer", ["pickle.dump", "torch.save", "old torch.save"])
def test_gpu_tensors_load_without_a_gpu(writer, monkeypatch):
    torch = pytest.importorskip("torch")
    value = {"weights": torch.arange(6.0).reshape(2, 3).T, "layer": torch.nn.Linear(2, 1)}
    # This tag is all that sets a GPU's tensor apart in the file.
    with monkeypatch.context() as patch, open("results.pkl", "wb") as file:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:99")
        if writer == "pickle.dump":
            pickle.dump(value, file)
        else:
            torch.save(value, file, _use_new_zipfile_serialization=writer == "torch.save")
    with pytest.raises(RuntimeError, match="CUDA"), open("results.pkl", "rb") as file:
        pickle.load(file) if writer == "pickle.dump" else torch.load(file, weights_only=False)
    loaded = torch_unpickle("results.pkl")
    assert loaded["weights"].device.type == "cpu"
    assert torch.equal(loaded["weights"], value["weights"])
    assert torch.equal(loaded["layer"].weight, value["layer"].weight)

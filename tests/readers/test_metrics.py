import collections
import fractions
import pickle
import sys
import types

import numpy as np
import pytest

from snaketune.readers.metrics import BadResults, read_results


def read(tmp_path, data, name="results.pkl"):
    (tmp_path / name).write_bytes(data)
    return read_results(str(tmp_path / name))


@pytest.mark.parametrize("protocol", range(2, pickle.HIGHEST_PROTOCOL + 1))
def test_numpy_scalars_are_numbers(tmp_path, protocol):
    values = {"a": np.float32(0.5), "b": np.int64(-3), "c": np.array(2.0), "d": np.bool_(True)}
    values = collections.OrderedDict(values, val={"loss": np.float16(4)}, curve=np.arange(3))
    found = read(tmp_path, pickle.dumps(values, protocol))
    assert found.metrics == {"a": 0.5, "b": -3, "c": 2.0, "d": True, "val.loss": 4.0}
    assert list(found.unusable) == ["curve"]


def test_objects_of_missing_classes_are_passed_over(tmp_path, monkeypatch):
    module = types.ModuleType("their_code")
    module.Model = type("Model", (), {"__module__": "their_code"})
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "their_code", module)
        data = pickle.dumps({"model": module.Model(), "loss": 1.5, "f": fractions.Fraction(1, 2)})
    found = read(tmp_path, data)
    assert found.metrics == {"loss": 1.5} and "their_code.Model" in found.unusable["model"]


def test_a_pickle_runs_no_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    assert read(tmp_path, pickle.dumps({"loss": 1, "trap": Trap()})).metrics == {"loss": 1}
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_json_as_people_write_it(tmp_path, encoding):
    text = '{\r\n"loss": .5, "n": +3, "tiny": 1.0D-3, "bad": nan, "name": "é",\r\n}'
    found = read(tmp_path, text.encode(encoding), "Results.JSON")
    assert found.metrics == {"loss": 0.5, "n": 3, "tiny": 0.001, "name": "é"}
    assert found.unusable == {"bad": "nan"}


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("results.pkl", pickle.dumps({"loss": 1.0})[:-4]),
        ("results.pkl", pickle.dumps(0.5)),
        ("results.json", b""),
        ("results.json", b'{"loss": 0.'),
        ("results.json", b"[" * 100_000),
    ],
    ids=["cut pickle", "no dict", "empty", "cut JSON", "deep"],
)
def test_a_corrupt_file_is_named(tmp_path, name, data):
    with pytest.raises(BadResults, match=name):
        read(tmp_path, data, name)


@pytest.mark.torch
@pytest.mark.parametrize("saver", ["pickle", "torch"])
def test_tensors_are_numbers(tmp_path, saver):
    torch = pytest.importorskip("torch")
    values = {"loss": torch.tensor(0.5, requires_grad=True), "weights": torch.ones(3)}
    with open(tmp_path / "results.pkl", "wb") as file:
        (pickle.dump if saver == "pickle" else torch.save)(values, file)
    found = read_results(str(tmp_path / "results.pkl"))
    assert found.metrics == {"loss": 0.5} and "a tensor" in found.unusable["weights"]

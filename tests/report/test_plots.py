import warnings
from random import Random
from zipfile import ZipFile

import matplotlib
import numpy as np
import pytest
from report.sweeps import Written, verdict
from scipy.stats import kruskal

from snaketune import SnaketuneError
from snaketune.report.page import write_report
from snaketune.report.plots import drawing, gallery
from snaketune.report.plots.dimensions import Parameter, Scale, floats, parameters
from snaketune.report.plots.gallery import write_plots
from snaketune.report.plots.importance import importances
from snaketune.report.plots.timeline import timeline_plot

X = {"x": {"uniform": [0, 9]}}


def test_importance_is_the_kruskal_wallis_effect_size():
    rng = np.random.default_rng(0)
    choice = rng.integers(3, size=60).astype(float)
    losses = (choice + rng.normal(size=60)).round()
    statistic = kruskal(*(losses[choice == index] for index in range(3))).statistic
    found = importances([Parameter("c", choice, ["a", "b", "c"])], losses)
    assert found["c"] == pytest.approx((statistic - 2) / 57)


def test_importance_finds_an_optimum_in_mid_range_and_is_not_fooled_by_many_choices():
    rng = np.random.default_rng(0)
    x, noise = rng.random((2, 200))
    losses = (x - 0.5) ** 2
    losses[0] = 1e30
    names = Parameter("name", np.arange(200.0) // 2, [str(n) for n in range(100)])
    found = importances([Parameter("noise", noise, []), names, Parameter("x", x, [])], losses)
    assert found["x"] > 0.8 and found["noise"] < 0.1 and found["name"] < 0.2


@pytest.mark.parametrize("sign", [1, -1])
def test_a_diverged_result_goes_to_the_edge_and_the_best_never_does(sign):
    values = sign * floats([-500, *range(20), 1e300])
    shown = sign * Scale.of(values, sign).clip(values)
    assert list(shown[:-1]) == [-500, *range(20)] and 19 < shown[-1] < 100


def test_parameters_of_every_kind(tmp_path):
    space = {
        "fixed": "a",
        "lr": {"loguniform": [0.1, 0.3]},
        "mixed": {"choice": [128, 8, "8", None, [1, 2]]},
        "opt": {"choice": [{"name": "a"}, {"name": "b", "beta": {"uniform": [0, 1]}, "on": True}]},
    }
    sweep, rng = Written(tmp_path, space, ["train"]), Random(0)
    for number in range(30):
        sweep.add(sweep.config.search_space.decode({}, rng), {"loss": number})
    settings = sweep.view().ranking.settings
    varying, constant = parameters(sweep.config.search_space, settings)
    by_name = {parameter.name: parameter for parameter in varying}
    assert constant == ["fixed", "opt.on"]
    assert [name for name, parameter in by_name.items() if parameter.log] == ["lr"]
    assert by_name["mixed"].choices == ["8", "128", "8", "[1, 2]", "null"]
    unused = [setting.params["opt"]["name"] == "a" for setting in settings]
    assert list(np.isnan(by_name["opt.beta"].positions)) == unused


def test_long_names_that_are_alike_stay_apart():
    paths = [f"/data/experiments/run_{n}/checkpoints/last.pt" for n in (1, 2)]
    (_, one), (_, two) = Parameter("p", floats([0, 1]), paths).named_choices(10, 14)
    assert "1" in one and "2" in two


@pytest.mark.parametrize(
    "losses", [[0.5], [0] * 6, [-1e307, 0, 1e307, 1, 2, 3], [1e-320, 1e-5, 1, 1 + 1e-15, 10**30, 3]]
)
def test_odd_results_are_drawn_without_a_warning(tmp_path, losses, monkeypatch):
    monkeypatch.setitem(matplotlib.rcParams, "text.usetex", True)
    name = "学習率 $a_$ \udc80"
    sweep = Written(tmp_path, X, ["train"])
    for x, loss in enumerate(losses):
        curve = [{"step": 1, name: loss}, {"step": 2, name: float("nan")}]
        sweep.add({"x": x, name: f"{name}{x % 2}"}, {"loss": loss}, curve=curve, wait=0, seconds=0)
    with warnings.catch_warnings(action="error"):
        write_report([sweep.view()], tmp_path / "new" / "report.html")
    page = (tmp_path / "new" / "report.html").read_text()
    assert f"The best loss is {min(losses):.6g}," in page
    assert ">学習率 $a_$ \\udc80" in page.partition('id="curves"')[2].partition("</svg>")[0]


def test_the_timeline_leaves_out_a_pause(tmp_path):
    sweep = Written(tmp_path, X, ["train"])
    for x in range(2):
        sweep.add({"x": x}, {"loss": x}, wait=600, seconds=3000)
        sweep.clock += 49 * 3600
    view = sweep.view()
    with drawing.style():
        plot = timeline_plot(view, {o.number: o.all_spans for o in view.outcomes})
    assert plot.caption.startswith("2 jobs over 2h. The median wait in the queue was 10m")
    assert "(48h in all)" in plot.caption
    _, running = plot.figure.axes[0].collections
    assert [tuple(path.get_extents().intervalx) for path in running.get_paths()] == [
        pytest.approx(minutes) for minutes in ((10, 60), (70, 120))
    ]


def test_only_the_curves_that_can_be_read_quickly_are_drawn(tmp_path, monkeypatch):
    monkeypatch.setattr("snaketune.report.plots.curves._MAX_BYTES", 1)
    sweep = Written(tmp_path, X, ["train"])
    for x in range(9):
        sweep.add({"x": x}, {"loss": abs(x - 5)}, curve=[{"step": 7, "val": x}])
    with drawing.style():
        *_, plot = gallery.search_plots(sweep.view())
    assert "9 trainings, of which 4 are drawn" in plot.caption
    assert "The best trial, 5, reached val 5 at its last step, 7." in plot.caption


def test_files_of_plots_that_no_longer_apply_are_removed(tmp_path):
    sweep, folder = Written(tmp_path, X, ["train"]), tmp_path / "plots"
    with pytest.raises(SnaketuneError, match="nothing to plot yet"):
        write_plots(sweep.view(), folder)
    folder.mkdir()
    for name in ("history.png", "mine.png"):
        (folder / name).touch()
    sweep.add({"x": 1}, train=verdict("failed", "timeout"))
    write_plots(sweep.view(), folder)
    assert sorted(path.name for path in folder.iterdir()) == [
        *("mine.png", "timeline.png", "timeline.svg", "usage.png", "usage.svg")
    ]


def test_the_report_goes_to_a_page_or_a_zip_file_and_over_nothing_else(tmp_path):
    view = Written(tmp_path).view()
    write_report([view], tmp_path / "sent.zip")
    with ZipFile(tmp_path / "sent.zip") as archive:
        assert archive.read("sent.html").startswith(b"<!doctype html>")
    with pytest.raises(SnaketuneError, match="Name a file like"):
        write_report([view], tmp_path / "Snakefile")


def test_a_far_result_on_the_pareto_front_is_drawn_where_it_is(tmp_path):
    goals = [{"metric": name, "mode": "min"} for name in ("a", "b", "c")]
    sweep = Written(tmp_path, {"x": {"randint": [0, 11]}}, ["train"], objective=goals)
    for x in range(12):
        sweep.add({"x": x}, {"a": 1 + x / 100 if x < 11 else 1e6, "b": -x, "c": 0})
    with drawing.style():
        plot = next(gallery.search_plots(sweep.view()))
    assert "holds 12 of 12 trials" in plot.caption
    assert len(plot.figure.axes) == 3 and plot.figure.axes[0].get_xlim()[1] > 1e6

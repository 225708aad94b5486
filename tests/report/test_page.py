"""The report as a browser shows it."""

from random import Random
from statistics import fmean, stdev

import pytest
from report.sweeps import MARKUP, Written, realistic

from snaketune.report.page import write_report

VISIBLE_MARKUP = MARKUP.replace("\x1b", "\\x1b")
FIGURES = [
    "history",
    "parameters",
    "importance",
    "parallel",
    "curves",
    "timeline",
    "usage",
    "flows",
]
DRAWN = "[...document.querySelectorAll('figure:has(svg)')].map((figure) => figure.id)"
# Slanted labels are left out, since their boxes overlap where their letters do not.
ILLEGIBLE = """[...document.querySelectorAll('svg')].flatMap((svg) => {
    const frame = svg.getBoundingClientRect();
    const all = [...svg.querySelectorAll('text')].map((t) => [t, t.getBoundingClientRect()]);
    const level = all.filter(([t]) => Math.abs(t.getCTM().a * t.getCTM().b) < 0.01);
    const meet = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 0
        && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
    const outside = ([, box]) => box.left < frame.left - 1 || box.right > frame.right + 1;
    const covered = ([t, box]) => level.some(([other, its]) => other !== t && meet(box, its));
    return [...all.filter(outside), ...level.filter(covered)].map(([t]) => t.textContent);
})"""


def shown(browser, sweep):
    view = sweep.view()
    write_report([view], sweep.path / "report.html")
    browser.open(sweep.path / "report.html")
    return view


def column(browser, name):
    index = browser.texts("#table th").index(name) + 1
    return f"#table th:nth-child({index}) button", f"#table tr:not([hidden]) td:nth-child({index})"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    sweep = realistic(tmp_path_factory.mktemp("sweep"), 30)
    write_report([sweep.view()], sweep.path / "report.html")
    return sweep


@pytest.fixture
def page(browser, written):
    browser.open(written.path / "report.html")
    yield browser
    assert browser.complaints() == []


def test_it_has_every_part_with_the_real_values(page, written):
    outcomes = written.view().outcomes
    best = min((o for o in outcomes if o.status == "done"), key=lambda o: o.metrics["loss"])
    loss = f"{best.metrics['loss']:.6g}"
    assert page.value(DRAWN) == FIGURES
    assert page.texts(".figures dd")[:2] == [loss, "30 of 30"]
    assert repr(best.draw.params["lr"]) in page.texts("#best td")
    assert f"is {loss}, in trial {best.number}." in page.texts("#history figcaption")[0]
    assert {"lr (log)", "dropout", "sgd"} <= set(page.texts("#parameters text"))
    assert "one value only: data." in page.texts("#parameters figcaption")[0]
    assert page.texts("#importance figcaption")[0].startswith("Alone, lr explains")
    assert "Kruskal-Wallis" in page.texts("#importance figcaption")[0]
    assert "Pruning stopped 1 training " in page.texts("#curves figcaption")[0]
    gpu_hours = sum(s.seconds for o in outcomes for s in o.spans if s.stage == "train") / 3600
    assert page.texts("#usage figcaption")[0].startswith(f"Of {gpu_hours:.3g} GPU-hours")
    assert page.texts(".failure h3") == [
        "exit code in train: 2 trials",
        "out of memory in train: 1 trial",
    ]
    assert "loguniform" in page.texts("#config pre")[0]
    assert "snakemake 9." in page.texts("#versions")[0]


def test_it_loads_nothing_and_users_text_stays_text(page):
    assert page.value("performance.getEntriesByType('resource').length") == 0
    assert page.value("[document.title, document.scripts.length]") == ["written: sweep report", 1]
    assert VISIBLE_MARKUP in page.texts("#table th")
    assert VISIBLE_MARKUP in page.texts(column(page, "config.schedule")[1])
    assert page.texts(".failure pre")[0] == f"loading\nValueError: {VISIBLE_MARKUP}"
    assert any(text.startswith("</td><s") for text in page.texts("#parameters text"))


def test_the_table_sorts_by_value_with_gaps_last(page):
    heading, cells = column(page, "loss")
    for falling in (False, True):
        page.click(heading)
        texts = page.texts(cells)
        values = [float(text) for text in texts[:26]]
        assert values == sorted(values, reverse=falling) and texts[26:] == [""] * 4
    heading, cells = column(page, "config.lr")
    page.click(heading)
    assert page.texts(cells) == sorted(page.texts(cells), key=float)
    heading, cells = column(page, "status")
    page.click(heading)
    assert page.texts(cells) == sorted(page.texts(cells))


def test_a_dot_leads_to_its_row_even_when_that_is_filtered_out(page):
    page.type("#filter", "FAILED exit")
    assert page.texts(column(page, "number")[1]) == ["3", "20"]
    page.click("#history a[*|href='#trial-2'] > *")
    assert page.texts("tr:target:not([hidden]) td")[0] == "2"
    assert "number: 2\nstatus: done" in page.texts("#history a title")[0]


def test_a_dot_of_a_later_sweep_leads_to_its_row_too(browser, tmp_path):
    sweep = Written(tmp_path / "later", {"x": {"uniform": [0, 9]}}, ["train"])
    for x in range(3):
        sweep.add({"x": x}, {"loss": x})
    write_report([Written(tmp_path / "first").view(), sweep.view()], tmp_path / "report.html")
    browser.open(tmp_path / "report.html")
    browser.type("#s2-filter", "failed")
    browser.click("#s2-history a[*|href='#s2-trial-2'] > *")
    assert browser.texts("tr:target:not([hidden]) td")[:1] == ["2"]
    assert "number: 2\nstatus: done" in browser.texts("#s2-history a title")[0]
    first_cell = "document.querySelector('#s2-table td')"
    assert browser.value(f"getComputedStyle({first_cell}).position") == "sticky"


@pytest.mark.parametrize("trials", [5, 2000])
def test_plots_stay_legible(browser, tmp_path, trials):
    shown(browser, realistic(tmp_path, trials))
    assert browser.value(DRAWN) == [f for f in FIGURES if trials > 5 or f != "importance"]
    assert browser.value(ILLEGIBLE) == []
    assert browser.value("document.querySelectorAll('#table tbody tr').length") == trials
    assert (
        browser.value("[document.documentElement].some((e) => e.scrollWidth > innerWidth)") is False
    )
    assert (tmp_path / "report.html").stat().st_size < 5e6
    assert browser.complaints() == []


def test_long_names_and_awkward_ranges_stay_legible(browser, tmp_path):
    space = {
        f"model_encoder_block_{n}_learning_rate": {"loguniform": [10**-n, 2]} for n in (2, 5, 9, 13)
    }
    space["narrow"] = {"uniform": [1000.0001, 1000.0002]}
    space["weights"] = {"choice": [f"/data/runs/{n}/checkpoints/last.pt" for n in range(25)]}
    space.update({f"flag_{n}": {"choice": [True, False]} for n in range(5)})
    sweep, rng = Written(tmp_path, space, ["train"]), Random(0)
    for _ in range(40):
        sweep.add(sweep.config.search_space.decode({}, rng), {"loss": rng.gauss(0, 1e7)})
    shown(browser, sweep)
    assert "the 9 most important of 11" in browser.texts("#parallel figcaption")[0]
    assert browser.value(ILLEGIBLE) == []


def test_repeats_and_the_pareto_front(browser, tmp_path):
    goals = [{"metric": "loss", "mode": "min"}, {"metric": "speed", "mode": "max"}]
    space = {"x": {"choice": [0, 1, 2]}}
    sweep = Written(tmp_path, space, ["train"], objective=goals, search={"trials": 6, "repeats": 2})
    for x, (losses, speed) in enumerate([((1, 2), 5), ((0, 8), 9), ((3, 4), 4)]):
        for seed, loss in enumerate(losses):
            sweep.add({"x": x, "seed": seed}, {"loss": loss, "speed": speed})
    shown(browser, sweep)
    assert browser.texts(".figures dd")[0] == f"{fmean([1, 2])} ± {stdev([1, 2]):.2g}"
    assert browser.texts("#best h3 a") == browser.texts("tr.best td:first-child") == ["0", "1"]
    assert browser.texts("#leaders td") == [
        *("0, 1", "1.5 ± 0.71", "5 ± 0", "0"),
        *("2, 3", "4 ± 5.7", "9 ± 0", "1"),
    ]
    assert "2 of 3 settings: loss from 1.5 to 4" in browser.texts("#pareto figcaption")[0]
    assert "The best speed is 9 ± 0, in trials 2, 3" in browser.texts("#history-2 figcaption")[0]


def test_a_sweep_with_no_trial(browser, tmp_path):
    shown(browser, Written(tmp_path))
    assert "no trial has succeeded" in browser.texts("#best")[0]
    assert browser.value(DRAWN) == [] and browser.complaints() == []

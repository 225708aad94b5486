"""The report as a browser shows it."""

import re
from pathlib import Path
from random import Random
from statistics import fmean, stdev

import pytest
from report.legibility import check_legibility
from report.sweeps import MARKUP, Written, long_names, realistic, verdict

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
PHONE_SCROLLBAR_PIXELS = 4
SCREENS = pytest.mark.parametrize("screen", ["laptop", "phone"])
DRAWN = "[...document.querySelectorAll('figure:has(svg)')].map((figure) => figure.id)"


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
    assert page.texts("#score, .figures dd")[:2] == [f"loss {loss} (one run)", "30 of 30"]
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
        "2 trials in train: exit code 1",
        "1 trial in train: out of memory",
    ]
    assert page.texts("#folder") == [written.view().folder(best).path]
    assert "loguniform" in page.texts("#config pre")[0]
    assert "snakemake 9." in page.texts("#versions")[0]


def test_it_loads_nothing_and_users_text_stays_text(page):
    assert page.value("performance.getEntriesByType('resource').length") == 0
    assert page.value("[document.title, document.scripts.length]") == ["written: sweep report", 1]
    assert VISIBLE_MARKUP in page.texts("#table th")
    assert VISIBLE_MARKUP in page.texts(column(page, "config.schedule")[1])
    assert page.texts(".failure pre")[0] == f"loading\nValueError: {VISIBLE_MARKUP}"
    assert any("frac$" in text for text in page.texts("#parameters text"))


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
    page.click("#history .wide a[*|href='#trial-2'] > *")
    assert page.texts("tr:target:not([hidden]) td")[0] == "2"
    assert "number: 2\nstatus: done" in page.texts("#history a title")[0]


def test_a_later_sweep_has_links_and_tooltips_too_and_its_text_is_untouched(browser, tmp_path):
    texts = ["url(#a)", 'a id="b"', 'href="#c"']
    sweep = Written(tmp_path / "later", {"x": {"choice": texts}}, ["train"])
    for loss, text in enumerate(texts):
        sweep.add({"x": text}, {"loss": loss})
    write_report([Written(tmp_path / "first").view(), sweep.view()], tmp_path / "report.html")
    browser.open(tmp_path / "report.html")
    assert browser.texts("#s2-table td:nth-child(4)") == texts
    assert set(texts) <= set(browser.texts("#s2-parameters text"))
    unresolved = """[...document.querySelectorAll('[clip-path]')].filter((node) =>
        !node.closest('svg').querySelector(node.getAttribute('clip-path').slice(4, -1))).length"""
    assert browser.value(unresolved) == 0
    browser.type("#s2-filter", "failed")
    browser.click("#s2-history .wide a[*|href='#s2-trial-2'] > *")
    assert browser.texts("tr:target:not([hidden]) td")[:1] == ["2"]
    assert "number: 2\nstatus: done" in browser.texts("#s2-history a title")[0]
    first_cell = "document.querySelector('#s2-table td')"
    assert browser.value(f"getComputedStyle({first_cell}).position") == "sticky"


@SCREENS
def test_a_link_brings_its_row_into_view(page, written, screen):
    best = written.view().ranking.best.first.number
    plot = {"laptop": "#history .wide", "phone": "#history .narrow"}[screen]
    links = {number: f"{plot} a[*|href='#trial-{number}'] > *" for number in (29, 0, 15, 7)}
    page.open(written.path / "report.html", screen)
    for number, link in [(best, "#best a"), *links.items()]:
        page.click(link)
        assert page.texts("tr:target td")[0] == str(number)
        assert page.is_in_view("tr:target td")


def test_a_phones_scrollbar_has_room_below_the_last_row(page, written):
    page.open(written.path / "report.html", "phone")
    box = "document.querySelector('.scroll:has(#table)')"
    room = page.value(f"{box}.scrollHeight - {box}.firstElementChild.offsetHeight")
    assert room >= PHONE_SCROLLBAR_PIXELS


def test_the_page_is_legible_on_both_screens(page, written):
    check_legibility(page, written.path)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_page_and_plots_follow_the_readers_colour_scheme(page, written, scheme):
    page.open(written.path / "report.html", "phone", scheme)
    for part in ("#best", "#importance .narrow"):
        background, darkest, lightest = page.shades(part)
        ink = darkest if scheme == "light" else lightest
        assert (background < 60) == (scheme == "dark") and abs(ink - background) > 150


def test_names_that_differ_in_the_middle_stay_distinct_and_headings_wrap(browser, tmp_path):
    shown(browser, long_names(tmp_path))
    check_legibility(browser, tmp_path)
    assert browser.value("document.querySelector('#table').offsetWidth") < 3500
    assert "config.model.encoder.block_7.attention.dropout" in browser.texts("#table th")
    for screen in ("laptop", "phone"):
        browser.open(tmp_path / "report.html", screen)
        for plot, count in {"importance": 24, "parameters": 24, "parallel": 9}.items():
            blocks = re.findall(r"block_(\d+)", "".join(browser.texts(f"#{plot} text")))
            assert len(set(blocks)) == count and "7" in blocks
    assert browser.texts("#importance figcaption")[0].startswith("Alone, model.encoder.block_7.")


def test_results_that_are_close_get_the_digits_that_tell_them_apart(browser, tmp_path):
    accuracies = [0.51234567, 0.999997, 0.9999991, 0.99999912]
    goal = {"metric": "accuracy", "mode": "max"}
    sweep = Written(tmp_path, {"beta": {"choice": accuracies}}, ["train"], objective=goal)
    for accuracy in accuracies:
        sweep.add({"beta": accuracy}, {"accuracy": accuracy})
    shown(browser, sweep)
    texts = ["0.51235", "0.999997", "0.9999991", "0.99999912"]
    assert browser.texts(column(browser, "accuracy")[1]) == texts
    assert browser.texts(column(browser, "config.beta")[1]) == texts
    assert set(texts[1:]) <= set(browser.texts("#parameters text"))
    assert "0.99999912" in browser.texts("#best")[0]
    assert "is 0.99999912, in trial 3" in browser.texts("#history figcaption")[0]


def test_failures_are_grouped_by_reason_and_their_reasons_are_in_view(browser, tmp_path):
    reasons = [
        "exit code 1: RuntimeError: CUDA out of memory. Tried to allocate 2.00 GiB",
        "exit code 1: KeyError: 'val_loss'",
        "exit code 1: RuntimeError: CUDA out of memory. Tried to allocate 512.5 GiB",
        "exit code 1: FileNotFoundError: data/train.csv",
        "exit code 2",
        "exit code 3",
    ]
    sweep = Written(tmp_path, {"x": {"randint": [0, 9]}}, ["train"])
    for x, reason in enumerate(reasons):
        folder = sweep.add({"x": x}, train=verdict("failed", "exit code", reason))
    Path(folder.log("train", "err")).write_text("UserWarning: old\n")
    Path(folder.log("train", "out")).write_text("FATAL: no licence\nclosing down\n")
    shown(browser, sweep)
    assert browser.texts(".failure h3") == [
        f"2 trials in train: {reasons[2]}",
        *(f"1 trial in train: {reasons[index]}" for index in (1, 3, 4, 5)),
    ]
    assert browser.texts(".failure pre")[-2:] == [
        "UserWarning: old",
        "FATAL: no licence\nclosing down",
    ]
    for screen in ("laptop", "phone"):
        browser.open(tmp_path / "report.html", screen)
        browser.click(".failure a")
        assert browser.texts("tr:target small") == reasons[:1]
        assert browser.is_in_view("tr:target small")


@pytest.mark.parametrize("trials", [5, 2000])
def test_plots_stay_legible(browser, tmp_path, trials):
    shown(browser, realistic(tmp_path, trials))
    assert browser.value(DRAWN) == [f for f in FIGURES if trials > 5 or f != "importance"]
    check_legibility(browser, tmp_path)
    assert browser.value("document.querySelectorAll('#table tbody tr').length") == trials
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
    check_legibility(browser, tmp_path)


def test_repeats_and_the_pareto_front(browser, tmp_path):
    goals = [{"metric": "loss", "mode": "min"}, {"metric": "speed", "mode": "max"}]
    space = {"x": {"choice": [0, 1, 2]}}
    sweep = Written(tmp_path, space, ["train"], objective=goals, search={"trials": 6, "repeats": 2})
    for x, (losses, speed) in enumerate([((1, 2), 5), ((0, 8), 9), ((3, 4), 4)]):
        for seed, loss in enumerate(losses):
            sweep.add({"x": x, "seed": seed}, {"loss": loss, "speed": speed})
    shown(browser, sweep)
    assert browser.texts("#score b") == [f"loss {fmean([1, 2])} ± {stdev([1, 2]):.2g}"]
    assert browser.texts("#best h2 a") == browser.texts("#table .best td:first-child") == ["0", "1"]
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

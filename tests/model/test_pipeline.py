import pytest

from snaketune.config.load import validate
from snaketune.errors import SnaketuneError

RUN = {"command": "true"}
SPACE = {"a": {"choice": [1, 2]}, "opt": {"lr": {"uniform": [0, 1]}, "name": "sgd"}}


def stages(**given):
    raw = {"objective": {"metric": "loss", "mode": "min"}, "search": {"trials": 1}}
    return validate({**raw, "space": SPACE, "stages": given}, {}).stages


def test_the_three_old_names_have_their_order_and_others_are_as_written():
    assert list(stages(metric=RUN, train=RUN).by_name) == ["train", "metric"]
    assert list(stages(metric=RUN, b=RUN, train=RUN, gone=None).by_name) == ["metric", "b", "train"]


def test_any_stage_fans_out_by_its_keys():
    chain = stages(a=RUN, b={"function": "m:f"}, c={"command": "cp {input} {output}"}, d=RUN)
    assert list(chain.fan_outs) == ["b", "c"] and chain.results_stage == "d"


def test_a_key_holds_what_a_stage_uses_and_what_those_before_it_do():
    chain = stages(
        p={**RUN, "uses": "a"}, q={**RUN, "uses": ["opt.name"]}, r={**RUN, "uses": ["opt"]}
    )
    one = {"a": 1, "opt": {"lr": 0.5, "name": "sgd"}}
    assert chain.params_of("q", one) == {"opt": {"name": "sgd"}}
    for other, shared in (
        ({**one, "a": 2}, ""),
        ({"a": 1.0, "opt": {"lr": 0, "name": "sgd"}}, "pq"),
    ):
        assert (
            "".join(dict(sorted(chain.keys_of(one).items() & chain.keys_of(other).items())))
            == shared
        )


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"collect": RUN}, "stages.collect: that is the name of a rule"),
        ({"records": RUN}, "a file in each trial"),
        ({"a.b": RUN}, "letters, digits"),
        ({}, "no stage gives the results"),
        ({"p": "true"}, "stages.p: got 'true'. Write a mapping"),
        ({"p": {"function": "m:f"}, "q": RUN}, "no stage before it writes its inputs"),
        ({"p": RUN, "q": {**RUN, "uses": []}}, "stages.q.uses: it follows 'p'"),
        ({"p": {**RUN, "uses": ["opt.rl"]}}, "Did you mean 'opt.lr'"),
        ({"p": {"command": "x {params.a}", "uses": ["opt"]}}, "{params.a} is not in its 'uses'"),
        ({"p": {**RUN, "extra_params": {"o": "{number}"}, "uses": []}}, "Use {hash}"),
        ({"p": {**RUN, "require_flag": True}}, "stages.p.require_flag: unknown key"),
    ],
)
def test_what_is_refused(given, words):
    with pytest.raises(SnaketuneError) as refusal:
        stages(**given)
    assert words in str(refusal.value)

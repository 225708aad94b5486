"""What a series of commands comes to."""

from snaketune.model.records import Request
from snaketune.tuning.steering import changed, steering_of

RAW = {"search": {"trials": 10, "stop": {"target": 1}}}


def steering(*requests, raw=RAW):
    return steering_of(dict(enumerate(requests, 1)), raw)


def set_trials(count):
    return Request("set", values={"trials": count}, bases={"trials": [10]})


def test_the_last_of_pause_and_unpause_holds():
    assert steering(Request("unpause"), Request("pause")).paused
    assert not steering(Request("pause"), Request("unpause")).paused


def test_the_last_set_holds_until_the_configs_own_value_changes():
    requests = set_trials(20), set_trials(30)
    assert steering(*requests).changes == {"trials": 30}
    edited = steering(*requests, raw={"search": {"trials": 11}})
    assert (edited.changes, edited.outdated) == ({}, {2: ["trials"]})


def test_an_undo_touches_only_its_own_request():
    undo = Request("undo", values={"trials": None}, request=1)
    assert steering(set_trials(20), undo).changes == {}
    assert steering(set_trials(20), set_trials(30), undo).changes == {"trials": 30}
    adds = [Request("add", values={"x": x}) for x in (1, 2)]
    assert steering(*adds, Request("undo", request=1)).added == {2: {"x": 2}}


def test_a_change_keeps_the_rest_of_its_section_and_the_original():
    after = changed(RAW, {"stop.time": "1h", "parallel": 3})
    assert after["search"] == {"trials": 10, "parallel": 3, "stop": {"target": 1, "time": "1h"}}
    assert RAW["search"] == {"trials": 10, "stop": {"target": 1}}

"""When a node is set aside, and when it is taken back."""

from snaketune.model.ends import End, Where
from snaketune.policy.node_health import NodeHealth

STAGE = "fit"


def health_after(*events):
    """An event is a trial's number, a node, and whether it succeeded there."""
    health = NodeHealth()
    tell(health, *events)
    return health


def tell(health, *events):
    for number, node, succeeded in events:
        end = End("done") if succeeded else End("failed", "exit code")
        health.add(number, STAGE, end._replace(where=Where(node=node, backend="slurm")))


THREE_FAILURES = [(number, "bad", False) for number in range(3)]
SUCCESSES = [(number, "good", True) for number in range(10, 14)]


def test_three_failures_in_a_row_beside_successes_set_a_node_aside():
    health = health_after(*THREE_FAILURES, *SUCCESSES)
    assert health.judge(STAGE) == ["bad"] and health.victims(STAGE) == {0, 1, 2}
    assert health.judge(STAGE) == []


def test_two_failures_or_one_trials_retries_do_not():
    for failures in (THREE_FAILURES[:2], [(0, "bad", False)] * 3):
        assert health_after(*failures, *SUCCESSES).judge(STAGE) == []


def test_with_no_success_since_it_is_only_avoided():
    health = health_after(*SUCCESSES, *THREE_FAILURES)
    assert health.judge(STAGE) == [] and health.to_avoid(STAGE) == ["bad"]


def test_a_success_there_ends_the_streak():
    health = health_after(*THREE_FAILURES, (9, "bad", True), *SUCCESSES)
    assert health.judge(STAGE) == [] and health.to_avoid(STAGE) == []


def test_it_is_taken_back_once_all_its_victims_have_failed_elsewhere():
    health = health_after(*THREE_FAILURES, *SUCCESSES)
    health.judge(STAGE)
    for number in range(3):
        health.pardon(number, STAGE)
    tell(health, (0, "good", False), (1, "good", False))
    assert list(health.set_aside) == ["bad"]
    tell(health, (2, "good", False))
    assert not health.set_aside

"""Edits between runs that would leave a wrong best, or none, are refused."""

from support.project import RESULT

TRAIN = f"touch {{trial_dir}}/model.ckpt; {RESULT}"
CLEAN = ("clean", "--keep-top", "1", "--delete", "*.ckpt", "--yes")


def checkpoints(project):
    return [(project.trial(number) / "model.ckpt").exists() for number in range(2)]


def test_nothing_is_cleaned_while_the_config_differs_from_the_one_that_ran(project):
    project.configure(TRAIN).run()
    project.configure(TRAIN, objective={"metric": "loss", "mode": "max"})
    assert "in objective" in project.snaketune(*CLEAN, code=1)
    assert "in objective" in project.snaketune(*CLEAN, "--directory", "tune", code=1)
    assert checkpoints(project) == [True, True]
    project.run("--config", "name=other")  # an override is no edit
    project.snaketune(*CLEAN)
    assert checkpoints(project) == [False, True]


def test_a_second_space_with_no_trial_left_keeps_the_first_ones_best(project):
    project.configure(TRAIN).run("--config", "space={method: sgd}")
    before = project.best()
    said = project.run("--config", "space={method: adam}", code=1)
    assert "for_each" in said and "tune_dir" in said
    assert project.best() == before and "sgd" in project.snaketune("best")


def test_a_retry_that_goes_on_from_an_older_commands_files_is_told_of(project):
    project.configure("[ {params.x} = 1 ] || touch {trial_dir}/model.ckpt; exit 1").run(code=1)
    project.configure(RESULT).snaketune("retry")
    for _ in range(2):
        assert "1 trial(s) ran another command in train" in project.run()


def test_a_force_that_takes_the_target_away_draws_on(project):
    search = {"stop": {"target": 0}, "parallel": 1}
    project.configure(RESULT, search=search).run()
    project.configure(RESULT.replace("{params.x}", "$((5 - {params.x}))"), search=search)
    project.run("--forcerun", "train")
    assert project.best()["params"] == {"x": 1}

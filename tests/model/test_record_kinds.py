from snaketune.model.record_kinds import TaskRecord


def test_a_tasks_records_have_the_names_of_format_1():
    names = [record.of(12) for record in TaskRecord]
    assert names == ["todo-12", "start-12", "failed-12", "guess-12", "pause-12", "part-12"]


def test_only_a_whole_name_with_a_number_is_a_tasks_record():
    kinds = ["job", "start-0", "start-12", "part-3", "start-1 copy", "started-4", "gate-start-5"]
    assert TaskRecord.START.tasks_in(kinds) == {0, 12}

import csv
import io

from report.sweeps import Written

from snaketune.report.table import columns_and_rows, csv_text


def test_users_text_stays_text_in_the_csv(tmp_path):
    sweep = Written(tmp_path, {"x": {"uniform": [-9, 9]}}, ["train"])
    metrics = {"loss": -1.5, "status": "mine", "=name": 'a,"b"\nc'}
    sweep.add({"x": -2, "note": "=1+1"}, metrics)
    (row,) = csv.DictReader(io.StringIO(csv_text(*columns_and_rows(sweep.view()))))
    assert (row["status"], row["metric.status"]) == ("done", "mine")
    assert (row["loss"], row["config.x"], row["config.note"]) == ("-1.5", "-2", "'=1+1")
    assert row["'=name"] == 'a,"b"\nc'

"""Reading the tables of one round."""

import npukit
import pytest
from npukit.profile.result import median_task, sum_of_operator_means


def test_only_the_cells_that_are_read_must_decode(tmp_path):
    tasks = "Op Name,Task Type,Task Duration(us)\n矩阵,AI_CORE,2.5\n"
    (tmp_path / "op_summary_1.csv").write_text(tasks, "gbk")
    assert median_task(tmp_path).elapsed_us == 2.5
    times = ",".join(f"{figure} Time(us)" for figure in ("Total", "Avg", "Max", "Min"))
    (tmp_path / "op_statistic_1.csv").write_text(f"OP Type,Count,{times}\n矩阵,1,2,2,2,2\n", "gbk")
    with pytest.raises(npukit.CorruptError, match=r"op_statistic_1\.csv does not decode as UTF-8"):
        sum_of_operator_means(tmp_path, 1)

from dctoolkit.testing import MethodChecks


class TestRDED(MethodChecks):
    method = "rded"
    options = {"teacher_epochs": 1, "grid": 2}  # noqa: RUF012

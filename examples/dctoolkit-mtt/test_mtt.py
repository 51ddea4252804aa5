from dctoolkit.testing import MethodChecks


class TestMTT(MethodChecks):
    method = "mtt"
    options = {"network": "convnet:width=8", "experts": 2, "student_steps": 2}  # noqa: RUF012

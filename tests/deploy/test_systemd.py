from deployment import DEPLOY
from harness.process import attempt
from harness.tierlog import TIERLOG


def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    unit = tmp_path / "tierlog.service"
    unit.write_text(
        (DEPLOY / "systemd/tierlog.service").read_text().replace("/usr/local/bin/tierlog", TIERLOG)
    )
    verified = attempt("systemd-analyze", "verify", unit)
    assert (verified.returncode, verified.stderr) == (0, "")

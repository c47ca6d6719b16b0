"""The commands and the program at the top of docs/export.md."""

import json
import re
import sys
from pathlib import Path

from exporter import Topic
from harness.process import ROOT, run
from harness.tierlog import TIERLOG, TIERLOG_EXPORT, Tierlog

TYPES = ["view"] * 3 + ["checkout"] * 2 + ["refund"]


def blocks(language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)


def test_from_a_topic_to_an_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    programs = {
        "tierlog": TIERLOG,
        "tierlog-export": TIERLOG_EXPORT,
        "duckdb": Path(sys.executable).with_name("duckdb"),
    }
    (tmp_path / "bin").mkdir()
    for name, program in programs.items():
        (tmp_path / "bin" / name).symlink_to(program)

    with Tierlog(tmp_path, {"bucket.url": str(tmp_path / "data/bucket")}) as broker:
        Topic(broker, name="orders")
        broker.ask("produce", "orders", stdin="\n".join(json.dumps({"type": kind}) for kind in TYPES))

        def shell(command):
            return run("/bin/sh", "-ec", command, PATH=str(tmp_path / "bin"), TIERLOG_SERVER=broker.url)

        session = blocks("console")[0].splitlines()
        commands = [line.removeprefix("$ ") for line in session if line.startswith("$ ")]
        assert len(commands) == 3
        *_, answer = map(shell, commands)
        assert answer.splitlines() == session[session.index(f"$ {commands[-1]}") + 1 :]

        shell(blocks("sh")[0])
        assert run(sys.executable, "-c", blocks("python")[0]) == f"{len(TYPES)}\n"

"""Drives kcat, and with it the distribution's older librdkafka, by reading its diagnostics."""

import re
import subprocess
import sys
import threading

from contract import ACTION, BROKER, SETTINGS, TOPIC, say

command = ["kcat", "-b", BROKER, *(f"-X{name}={value}" for name, value in SETTINGS.items())]
if ACTION == "produce":
    kcat = subprocess.Popen(
        [*command, "-P", "-vv", "-t", TOPIC, "-K", " ", "-H", "tag=sample"], stderr=subprocess.PIPE, text=True
    )
else:
    command += ["-Xauto.offset.reset=earliest", "-u", "-f", r"record %p %o %k %s\n"]
    kcat = subprocess.Popen(
        [*command, "-G", SETTINGS["group.id"], TOPIC],
        stderr=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )

    def stop_when_input_ends() -> None:
        sys.stdin.read()
        kcat.terminate()

    # Unbuffered, kcat writes a line in pieces, between which ours must not fall.
    def pass_records_on() -> None:
        for record in kcat.stdout or ():
            say(record.rstrip("\n"))

    threading.Thread(target=stop_when_input_ends, daemon=True).start()
    threading.Thread(target=pass_records_on).start()

for line in kcat.stderr or ():
    if acked := re.search(r"delivered to partition (\d+) \(offset (\d+)\)", line):
        say("acked", *acked.groups())
    elif moved := re.search(r"rebalanced .*\): (assigned|revoked): (.*)", line):
        for partition in re.findall(r"\[(\d+)\]", moved[2]):
            say(moved[1], partition)
    else:
        print(line, end="", file=sys.stderr, flush=True)
sys.exit(kcat.wait())

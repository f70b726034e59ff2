"""``doctor``."""

import argparse
from typing import Any

from .arguments import add_command


def add_commands(commands: Any) -> None:
    parser = add_command(commands, "doctor", "check the installation, and say how to fix it", "")
    parser.set_defaults(run=_doctor, on_every_rank=True)


def _doctor(args: argparse.Namespace) -> int:
    from mmfractal.diagnosis import diagnose

    findings = diagnose()
    width = max(len(finding.topic) for finding in findings)
    for finding in findings:
        print(f"{'ok' if finding.ok else 'FAIL':4}  {finding.topic:{width}}  {finding.detail}")
        if finding.fix:
            print(f"{'':{width + 8}}fix: {finding.fix}")
    return 0 if all(finding.ok for finding in findings) else 1

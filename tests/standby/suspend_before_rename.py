"""Runs a coordinator that suspends itself between the lease check and the system call of a rename.

Arguments: TRIGGER_FILE PYTHON -m tidemill ARGUMENTS. The trigger file has the source's base name.
"""

import signal
import sys
from pathlib import Path

from tidemill.cli import main

trigger_file = Path(sys.argv[1])


def suspend_before_rename(event, arguments):
    if (
        event == "os.rename"
        and trigger_file.exists()
        and Path(arguments[0]).name == trigger_file.read_text()
    ):
        trigger_file.unlink()
        signal.raise_signal(signal.SIGSTOP)


sys.addaudithook(suspend_before_rename)
del sys.argv[:4]
main()

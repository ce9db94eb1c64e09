"""Runs a coordinator with shorter timeouts. Arguments: PYTHON -m tidemill ARGUMENTS.

The unit tests of the scheduler cover the default values, with a simulated clock.
"""

import sys

from tidemill.cli import main
from tidemill_coordinator.scheduler import config

HEARTBEAT_TIMEOUT_SECONDS = 4
RECONNECT_TIMEOUT_SECONDS = 6
QUARANTINE_SECONDS = 1

if __name__ == "__main__":
    config.HEARTBEAT_SECONDS = 0.25
    config.HEARTBEAT_TIMEOUT_TICKS = round(HEARTBEAT_TIMEOUT_SECONDS / config.TICK_SECONDS)
    config.RECONNECT_TIMEOUT_TICKS = round(RECONNECT_TIMEOUT_SECONDS / config.TICK_SECONDS)
    config.QUARANTINE_TICKS = round(QUARANTINE_SECONDS / config.TICK_SECONDS)
    del sys.argv[:3]
    main()

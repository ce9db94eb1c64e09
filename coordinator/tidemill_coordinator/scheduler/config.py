"""The scheduler's timeouts, retry limits and thresholds."""

from tidemill_core.limits import CACHE_LEASE_SECONDS, STREAM_LEASE_SECONDS
from tidemill_core.sizes import GB, MB

HEARTBEAT_SECONDS = 1.0
# Further workers get twice that interval, or heartbeats would take much of the coordinator's time.
MAX_WORKERS_AT_FULL_HEARTBEAT_RATE = 200
TICK_SECONDS = 0.5
# Timeouts are counted in ticks, so that a pause of the coordinator does not time out workers.
HEARTBEAT_TIMEOUT_TICKS = 16
# How long map output stays registered to a worker that has timed out, or that was in the journal of
# a restarted coordinator.
RECONNECT_TIMEOUT_TICKS = 30

MAX_TASK_FAILURES = 4
# How long a retry, except the last, waits for another worker before it may run on the same one.
SAME_WORKER_RETRY_DELAY_SECONDS = 2.0
# A lost worker or map output does not count as a task failure, and has this separate limit.
MAX_LOST_ATTEMPTS = 20

# A task is quarantined once this many workers have crashed at the same position in its input.
MAX_WORKER_CRASHES = 4
MAX_CRASHES_FOR_LAST_WORKER = 2
# A quarantine fails the job after this long. A worker that connects before then can end it.
QUARANTINE_TICKS = 10
CRASH_RETRY_DELAY_SECONDS = 1.0

# A draining worker's map output is copied to this many workers, until this many copies have failed.
MAX_COPY_TARGETS = 8
MAX_COPY_FAILURES = 16

MAX_WORKER_FAILURES = 3
EXCLUSION_SECONDS = 60.0
MIN_FREE_DISK_BYTES = 16 * MB

LOCALITY_WAIT_SECONDS = 3.0
# How many queued tasks are considered for one free slot.
QUEUE_LOOKAHEAD = 8

# A worker's queue holds about this much work for each slot, and at least one task that fetches.
QUEUE_SECONDS = 0.2
# The limit for all queues together. It exceeds what the coordinator can complete in QUEUE_SECONDS,
# and the reports of more attempts would only wait in its receive buffers.
MAX_QUEUED_ATTEMPTS = 2048

# A merge stage has one task for each slot, or a multiple of that if the tasks would be larger.
MAX_MERGE_TASK_BYTES = 16 * GB
# A frequent key of a join is divided into slices of half a mean partition, and at least this size.
MIN_JOIN_SLICE_RECORDS = 50_000

MIN_SPECULATION_SECONDS = 5.0
SPECULATION_MULTIPLIER = 2.0

# The estimated duration of an attempt until one task of its stage has finished.
DEFAULT_TASK_SECONDS = 1.0
# A job keeps a slot, and so its warm task process, until it exceeds its fair share by this much.
FAIR_SHARE_TOLERANCE_SECONDS = 1.0
# A job that has failed or been killed waits this long for its cleanup task.
CLEANUP_TIMEOUT_SECONDS = 30

# A cache whose client has not renewed its lease for this long is released.
CACHE_LEASE_TICKS = round(CACHE_LEASE_SECONDS / TICK_SECONDS)
# A cache job may fail before its first reader is submitted, so this many failures are kept.
MAX_CACHE_FAILURES = 100

STREAM_LEASE_TICKS = round(STREAM_LEASE_SECONDS / TICK_SECONDS)
# The journal has only this many attempts of a continuous job. Each replaces the oldest one.
MAX_STREAM_ATTEMPTS = 200

"""Limits and defaults that more than one package uses."""

from tidemill_core.sizes import MB

# A job's priority ranges from -MAX_PRIORITY to MAX_PRIORITY.
MAX_PRIORITY = 5
MAX_STAGES = 2000
# The largest reducer count that a client sends. The coordinator's partition limit is lower.
MAX_REDUCERS = 2**31 - 1
MAX_ATTEMPTS_PER_PAGE = 10_000
MAX_PROFILE_SECONDS = 60
# How long the coordinator waits for a worker's stacks, after any profile.
STACK_TIMEOUT_SECONDS = 3

DEFAULT_STALL_SECONDS = 600
# A worker chooses less if its machine lacks the memory.
DEFAULT_SLOT_MEMORY_BYTES = 512 * MB

# The temporary output behind `-o -`: one file, in the job's output format.
STDOUT_FILE_NAME = "tidemill-stdout"
# The coordinator keeps a client's cached pipelines for this long after its last lease renewal.
CACHE_LEASE_SECONDS = 60
# A continuous job fails if its driver sends no heartbeat for this long.
STREAM_LEASE_SECONDS = 60

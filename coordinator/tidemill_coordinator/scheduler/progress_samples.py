"""The recent progress of one attempt, from which its remaining time is extrapolated."""

_SAMPLE_COUNT = 8
# An attempt has stalled if it is silent for this long, and for twice its usual interval.
_MIN_STALL_SECONDS = 3.0

# Each has a time and the fraction that was first reported then. Both increase.
type ProgressSamples = tuple[tuple[float, float], ...]


def add_progress_sample(samples: ProgressSamples, now: float, fraction: float) -> ProgressSamples:
    if not fraction:
        return ()
    if not samples or fraction < samples[-1][1]:
        return ((now, fraction),)
    return samples if fraction == samples[-1][1] else (*samples, (now, fraction))[-_SAMPLE_COUNT:]


def extrapolate_seconds_left(samples: ProgressSamples, now: float) -> float | None:
    """Return the remaining time at the rate of `samples`, or None if that rate no longer holds."""
    if len(samples) < 2:
        return None
    (first_at, first_fraction), (last_at, last_fraction) = samples[0], samples[-1]
    window_seconds, idle_seconds = last_at - first_at, now - last_at
    if idle_seconds > max(_MIN_STALL_SECONDS, 2 * window_seconds / (len(samples) - 1)):
        return None
    seconds = (1 - last_fraction) * window_seconds / (last_fraction - first_fraction) - idle_seconds
    return seconds if seconds > 0 else None

"""Keeps a job's passwords out of its statuses, its logs and its permanent journal records."""

import re
from collections.abc import Iterable, MutableMapping

from tidemill_proto.job_pb2 import JobSpec, Outcome, Payload, Progress, RecordLocation, StageLabel
from tidemill_proto.stacks_pb2 import JobStacks

MASK = "***"


class Redactor:
    def __init__(self, secrets: Iterable[str]) -> None:
        # Longest first, since one form of a password may contain another.
        self._secrets = sorted({secret.encode() for secret in secrets if secret}, key=len)[::-1]
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)) or b"(?!)")
        # By attempt id: the end of its log so far, if that may be the start of a secret.
        self._log_suffixes: dict[str, bytes] = {}

    def redact_text(self, text: str) -> str:
        return self._pattern.sub(MASK.encode(), text.encode()).decode()

    def redact_log(self, attempt_id: str, text: bytes) -> bytes:
        """Return the next chunk of a log, without a suffix that the following chunk may extend."""
        text = self._pattern.sub(MASK.encode(), self.flush_log(attempt_id) + text)
        prefix_lengths = (
            length
            for secret in self._secrets
            for length in range(1, len(secret))
            if text.endswith(secret[:length])
        )
        if length := max(prefix_lengths, default=0):
            text, self._log_suffixes[attempt_id] = text[:-length], text[-length:]
        return text

    def flush_log(self, attempt_id: str) -> bytes:
        return self._log_suffixes.pop(attempt_id, b"")

    def redact_progress(self, progress: Progress) -> None:
        self._redact_fields(progress, "status")
        self._redact_location(progress.place)
        for heavy_key in progress.heavy_keys:
            self._redact_fields(heavy_key, "key")
        self._redact_profile(progress.profile)

    def redact_outcome(self, outcome: Outcome) -> None:
        if outcome.HasField("failure"):
            self._redact_fields(outcome.failure, "message", "traceback")
            self._redact_location(outcome.failure.place)
        for heavy_key in outcome.success.heavy_keys:
            self._redact_fields(heavy_key, "key")
        for report in outcome.success.vectorization:
            self._redact_fields(report, "function", "reason")
        if outcome.HasField("success"):
            self._redact_profile(outcome.success.profile)
        self._redact_profile(outcome.profile)

    def redact_stacks(self, stacks: JobStacks) -> None:
        self._redact_profile(stacks.profile)
        for attempt in stacks.attempts:
            self._redact_fields(stack := attempt.stack, "argument", "note", "profile_line")
            self._redact_location(stack.place)
            for frame in (*stack.user_frames, *stack.library_frames):
                self._redact_fields(frame, "file", "function", "source")

    def redact_label(self, label: StageLabel) -> None:
        self._redact_fields(label, "combiner")
        for names in filter(None, (label.functions, label.sources)):
            names[:] = list(map(self.redact_text, names))

    def _redact_profile(self, seconds_by_line: MutableMapping[str, float]) -> None:
        for line in list(seconds_by_line):
            if (redacted := self.redact_text(line)) != line:
                seconds_by_line[redacted] = seconds_by_line.pop(line)

    def _redact_location(self, location: RecordLocation) -> None:
        self._redact_fields(location, "input_file", "record", "key", "command")

    def _redact_fields(self, message: object, *names: str) -> None:
        for name in names:
            if text := getattr(message, name):
                setattr(message, name, self.redact_text(text))


def extract_secrets(spec: JobSpec) -> Payload:
    """Remove from `spec`, and return, its secrets and the fields that may contain them."""
    payload = spec.payload
    private = Payload(secrets=payload.secrets)
    payload.ClearField("secrets")
    if not private.secrets:
        return private
    payload.secrets.append(MASK)
    # Source code can spell a password in too many ways for it to be redacted.
    private.code.CopyFrom(payload.code)
    for name in ("side_files", "requirements"):
        private.code.ClearField(name)
    payload.code.ClearField("sources")
    payload.code.ClearField("job")
    if payload.HasField("incremental"):
        # A digest of the code would allow guessing a password in it.
        private.incremental.fingerprints.update(payload.incremental.fingerprints)
        payload.incremental.ClearField("fingerprints")
    redactor = Redactor(private.secrets)
    spec.name = redactor.redact_text(spec.name)
    for stage in spec.plan.stages:
        redactor.redact_label(stage.label)
    private.conf.update(payload.conf)
    payload.conf.update({name: redactor.redact_text(text) for name, text in private.conf.items()})
    return private

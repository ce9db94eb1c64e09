"""Completes the JobSpec of a job whose inputs or output are not files."""

import re
from itertools import chain
from urllib.parse import unquote

from tidemill_core.errors import UsageError
from tidemill_core.formats.external import (
    CLIENT_DIRECTORY_VARIABLE,
    ExternalFormat,
    StagedOutputFormat,
    get_client_directory,
)
from tidemill_core.jobs.compiler import list_cache_jobs
from tidemill_core.jobs.physical_plan import FileSource, PhysicalPlan
from tidemill_core.storage import modes
from tidemill_proto.job_pb2 import Payload

# A placeholder such as {password} is not matched.
_URL_PASSWORD = re.compile(
    rb"postgres(?:ql)?(?:\+\w+)?://"
    rb"(?:[^:@/\s\"']*:([^@/\s{}]+)@|[^\s\"'?]*\?(?:[^\s\"']*&)?password=([\w%.~-]+))"
)
# A string literal that is the value of a Kafka setting, such as "sasl.password".
_KAFKA_PASSWORD = re.compile(
    rb"""["'](?:sasl|ssl)\.[\w.]*(?:password|passphrase|secret)["']\s*:\s*(?:"([^"\n]+)"|'([^'\n]+)')"""
)


def check_external_output(plan: PhysicalPlan, payload: Payload) -> None:
    if plan.external_output is None:
        return
    name = plan.external_output.display_name
    if plan.output:
        raise UsageError(
            f"The job writes {name}, so the output {plan.output} would be unused. Remove it."
        )
    if payload.output.table_mode == modes.OVERWRITE_PARTITIONS:
        raise UsageError(f"The job writes {name}, but the mode overwrite_partitions is for files.")
    if payload.output.commit_id and not isinstance(plan.external_output, StagedOutputFormat):
        raise UsageError(f"The job writes {name}, so no commit id is recorded. Remove it.")


def add_external_settings(job: object, plan: PhysicalPlan, payload: Payload) -> None:
    """Add the passwords in `job` to `payload`, and the directory of its relative paths."""
    sources = (entry.source for stage in plan.stages for entry in stage.inputs)
    formats = [source.format for source in sources if isinstance(source, FileSource)]
    # The job's code has the steps before its caches, although its plan does not.
    cached_formats = (each for cache in list_cache_jobs(job) for each in cache.list_input_formats())
    external_formats = [
        each
        for each in (*formats, *cached_formats, plan.external_output)
        if isinstance(each, ExternalFormat)
    ]
    if external_formats:
        payload.environment[CLIENT_DIRECTORY_VARIABLE] = get_client_directory()
    # A job carries its script's source, which may have a password that another job uses.
    texts = [payload.code.pickled_job, *(source.content for source in payload.code.sources)]
    texts += [value.encode() for value in payload.conf.values()]
    patterns = (_URL_PASSWORD, _KAFKA_PASSWORD)
    matches = (match for text in texts for pattern in patterns for match in pattern.findall(text))
    passwords = [b"".join(match).decode(errors="replace") for match in matches]
    declared = chain.from_iterable(each.list_secrets() for each in external_formats)
    payload.secrets.extend(dict.fromkeys([*declared, *passwords, *map(unquote, passwords)]))

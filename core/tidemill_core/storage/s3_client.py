"""Creates the boto3 client for a bucket, and translates its errors to OSError."""

import base64
import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import boto3
import botocore.session
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from tidemill_core.storage.fencing import check_write_fence
from tidemill_core.storage.filesystem import make_os_error

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

REQUESTER_PAYS_VARIABLE = "TIDEMILL_S3_REQUESTER_PAYS"
# Each applies unless the user's environment or AWS profile sets it.
_DEFAULT_SETTINGS = {
    "retry_mode": "standard",
    "max_attempts": 7,
    # Most servers other than Amazon's reject the newer checksums.
    "request_checksum_calculation": "when_required",
    "response_checksum_validation": "when_required",
}
_ERRNO_BY_STATUS = {
    403: errno.EACCES,
    404: errno.ENOENT,
    409: errno.EEXIST,
    412: errno.EEXIST,
    501: errno.ENOTSUP,
}


def create_client(bucket: str) -> S3Client:
    """Return a client for `bucket`. Without credentials, its requests are unsigned."""
    session = botocore.session.get_session()
    profile = session.get_scoped_config()
    for name, value in _DEFAULT_SETTINGS.items():
        if f"AWS_{name.upper()}" not in os.environ and name not in profile:
            session.set_config_variable(name, value)
    config = Config(connect_timeout=10, max_pool_connections=32)
    if session.get_credentials() is None:
        config = config.merge(Config(signature_version=UNSIGNED))
        session.register("after-call.s3", _raise_if_credentials_required)
    if bucket in map(str.strip, os.environ.get(REQUESTER_PAYS_VARIABLE, "").split(",")):
        session.register("before-sign.s3", _add_request_payer)
    session.register("before-send.s3", _check_fence_before_write)
    return boto3.Session(botocore_session=session).client("s3", config=config)


def _raise_if_credentials_required(**event: Any) -> None:
    if event["http_response"].status_code == 403:
        raise exceptions.NoCredentialsError


def _check_fence_before_write(**event: Any) -> None:
    if event["request"].method not in ("GET", "HEAD"):
        check_write_fence()


def _add_request_payer(**event: Any) -> None:
    event["request"].headers["x-amz-request-payer"] = "requester"


def compute_content_md5(content: bytes) -> str:
    """Return the Content-MD5 header value. Object Lock buckets require a checksum."""
    return base64.b64encode(hashlib.md5(content, usedforsecurity=False).digest()).decode()


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except exceptions.ClientError as error:
        details = error.response.get("Error", {})
        status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
        code = details.get("Code")
        error_number = (
            errno.EIO if code == "NoSuchBucket" else _ERRNO_BY_STATUS.get(status, errno.EIO)
        )
        message = f"S3 returned {code}: {details.get('Message')}"
        if code == "AccessDenied":
            message += f". For a requester-pays bucket, set {REQUESTER_PAYS_VARIABLE} to its name"
        raise make_os_error(error_number, message) from error
    except exceptions.NoCredentialsError:
        advice = (
            "This machine has no S3 credentials. Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
        raise make_os_error(errno.EACCES, advice) from None
    except exceptions.BotoCoreError as error:
        raise make_os_error(errno.EIO, str(error)) from error

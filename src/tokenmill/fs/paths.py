"""Paths and URLs: telling them apart, and showing them safely."""

import os
import re
from collections.abc import Sequence

_SECRETS = re.compile(r"(?<=://)[^/\s'\"]*@|(?<=://)[^/\s:@'\"]*:[^\s@'\"]*@")
_QUERY = re.compile(r"(https?://[^\s?'\"]*)\?[^\s'\"]*")
# The parameters of S3's, Google Cloud Storage's and CloudFront's signed URLs, and of Azure's.
_SIGNING = re.compile(
    r"(?i)(x-amz-[\w-]+|x-goog-[\w-]+|signature|expires|policy|key-pair-id|awsaccesskeyid"
    r"|googleaccessid)="
)
_AZURE_SIGNING = re.compile(r"(sig|s[eiprstv]|sip|spr|srt|sk[a-z]+)=")


def is_url(path: str) -> bool:
    return "://" in path


def location(path: str | os.PathLike[str]) -> str:
    """A URL as it is, or a local path with `~` expanded."""
    path = os.fspath(path).removeprefix("file://")
    return path if is_url(path) else os.path.expanduser(path)


def absolute(path: str) -> str:
    return path.rstrip("/") if is_url(path) else os.path.abspath(path)


def printable(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8. They become escapes."""
    return name.encode(errors="backslashreplace").decode()


def redact_url(text: str) -> str:
    """The text without the passwords or signatures of any URL in it."""
    return _QUERY.sub(r"\1", _SECRETS.sub("", text)) if "://" in text else text


def identity(url: str) -> str:
    """What says which file a URL is, whoever signed it and when. It is for hashing, not showing.

    `https://me:pw@host/a?page=2&X-Amz-Signature=3f` gives `https://host/a?page=2`.
    """
    if not is_url(url):
        return url
    query = url.partition("?")[2] if url.startswith(("http://", "https://")) else ""
    pairs = [pair for pair in query.split("&") if pair]
    is_azure = any(pair.startswith("sig=") for pair in pairs)
    kept = [p for p in pairs if not (_SIGNING.match(p) or (is_azure and _AZURE_SIGNING.match(p)))]
    return redact_url(url) + ("?" + "&".join(kept) if kept else "")


def some_of(names: Sequence[str], total: int = 0) -> str:
    """The first few, for a message."""
    more = ", ..." if max(total, len(names)) > 5 else ""
    return printable(", ".join(map(redact_url, names[:5])) + more)


def same_file(one: str, other: str) -> bool:
    if is_url(one) or is_url(other):
        return one == other
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)

"""Files over HTTP, those of the Hugging Face hub among them.

fsspec reads both, but takes any failure of a server for a missing file, takes a whole file for the
range that it asked for, and makes six calls to the hub's rationed API for each file.
"""

import functools
import io
import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar
from urllib.parse import unquote

log = logging.getLogger("tokenmill")
T = TypeVar("T")

PAUSES = (0.5, 2, 8)  # seconds before each further try, after a failure that may pass
_LONGEST_WAIT = 900  # seconds in all, for a rate limit; the hub's lasts up to 300
_TIMEOUT = 60  # seconds of silence
_LONGEST_SKIP = 64 << 20  # bytes to read and drop, where a server cannot send a range
_HUB_URL = re.compile(
    r"hf://(?!buckets/)(?:(?P<kind>dataset|space|model)s/)?(?P<repo>[^/@]+/[^/@]+|[^/@]+(?=@))"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?/(?P<path>.+)"
)


class HubFile(NamedTuple):
    kind: str
    repo: str
    revision: str
    path: str

    @staticmethod
    def at(url: str) -> "HubFile | None":
        found = _HUB_URL.fullmatch(url)
        if found is None:
            return None
        revision = unquote(found["revision"] or "main")
        return HubFile(found["kind"] or "model", found["repo"], revision, found["path"])


def serves(url: str) -> bool:
    return url.startswith(("http://", "https://")) or HubFile.at(url) is not None


def never_changes(url: str) -> bool:
    """Whether it names a file of one commit."""
    file = HubFile.at(url)
    return file is not None and re.fullmatch("[0-9a-f]{40}", file.revision) is not None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def _response_of(error: BaseException) -> Any:
    """The server's answer behind an error of requests or httpx, or None."""
    responses = (getattr(cause, "response", None) for cause in _causes(error))
    return next((each for each in responses if hasattr(each, "status_code")), None)


def _asked_wait(response: Any) -> float:
    """How long a rate limit lasts. The hub says so as `RateLimit: "api";r=0;t=55`."""
    headers = response.headers
    said = re.fullmatch(r"(\d+)", headers.get("Retry-After", ""))
    said = said or re.search(r"\bt=(\d+)", headers.get("RateLimit", ""))
    return max(1, int(said[1])) if said else 30


def patiently(call: Callable[[], T]) -> T:
    """Waits out a rate limit, and tries again after a server's error or a lost connection."""
    import requests

    lost = requests.ConnectionError, requests.Timeout, requests.exceptions.ChunkedEncodingError
    pauses = list(PAUSES)
    waited = 0.0
    while True:
        try:
            return call()
        except Exception as error:
            response = _response_of(error)
            status = 0 if response is None else response.status_code
            if status == 429 and waited + (pause := _asked_wait(response)) <= _LONGEST_WAIT:
                log.info("The server limits its requests. Waiting %d s.", pause)
                waited += pause
            elif pauses and (status >= 500 or status == 408 or isinstance(error, lost)):
                pause = pauses.pop(0)
            else:
                raise
        time.sleep(pause)


def cause_of(error: BaseException) -> str:
    """In a few words. The clients' own messages repeat the URL, with any signature in it."""
    response = _response_of(error)
    if response is not None and response.status_code >= 400:
        reason = getattr(response, "reason", None) or getattr(response, "reason_phrase", "")
        return f"the server answered {response.status_code} {reason}".rstrip()
    *_, first = _causes(error)
    return getattr(first, "strerror", None) or str(first) or type(first).__name__


@functools.cache
def _session(pid: int) -> Any:
    """One for each process, as a fork must not share its parent's connections."""
    import requests

    return requests.Session()


def _request(method: str, url: str, **headers: str) -> Any:
    """The response, with its body still to be read."""
    if file := HubFile.at(url):
        from huggingface_hub import constants, hf_hub_url, utils

        if constants.HF_HUB_OFFLINE:
            raise OSError("HF_HUB_OFFLINE is set")
        url = hf_hub_url(file.repo, file.path, repo_type=file.kind, revision=file.revision)
        headers |= utils.build_hf_headers()  # type: ignore[attr-defined]
    else:
        from fsspec.config import conf

        settings = conf.get(url.partition(":")[0], {})  # as in FSSPEC_HTTPS
        headers |= settings.get("client_kwargs", {}).get("headers", {})
        headers |= settings.get("headers", {})
    headers["Accept-Encoding"] = "identity"
    response = _session(os.getpid()).request(
        method, url, headers=headers, stream=method == "GET", timeout=_TIMEOUT
    )
    if response.status_code in (404, 410):
        raise FileNotFoundError
    response.raise_for_status()
    return response


def info(url: str) -> dict[str, Any]:
    """As fsspec would describe the file. Raises FileNotFoundError."""
    if file := HubFile.at(url):
        return patiently(lambda: _hub_info(file))
    headers = patiently(lambda: _headers(url))
    is_plain = headers.get("Content-Encoding", "") in ("", "identity")
    return {
        "type": "file",
        "size": headers.get("Content-Length") if is_plain else None,
        "ETag": headers.get("ETag"),
        "LastModified": headers.get("Last-Modified"),
    }


def _headers(url: str) -> Any:
    import requests

    try:
        headers = _request("HEAD", url).headers
        if "Content-Length" in headers:
            return headers
    except (requests.HTTPError, FileNotFoundError):  # a signed URL allows GET alone
        pass
    with _request("GET", url) as response:
        return response.headers


def _described(entry: Any) -> dict[str, Any]:
    if not hasattr(entry, "blob_id"):
        return {"type": "directory"}
    return {"type": "file", "size": entry.size, "blob_id": entry.blob_id}


def _hub_info(file: HubFile) -> dict[str, Any]:
    from huggingface_hub import HfApi

    found = HfApi().get_paths_info(
        file.repo, [file.path], revision=file.revision, repo_type=file.kind
    )
    if not found:
        raise FileNotFoundError
    return _described(found[0])


def hub_infos(urls: list[str]) -> dict[str, dict[str, Any]]:
    """Those that are on the hub, described by one listing of each repository."""
    from huggingface_hub import HfApi

    by_repo: dict[HubFile, dict[str, str]] = {}
    for url in urls:
        if file := HubFile.at(url):
            by_repo.setdefault(file._replace(path=""), {})[file.path] = url
    infos = {}
    for (kind, repo, revision, _), wanted in by_repo.items():
        folder = os.path.commonpath(map(os.path.dirname, wanted))
        tree = functools.partial(
            HfApi().list_repo_tree, repo, folder, recursive=True, revision=revision, repo_type=kind
        )
        for entry in patiently(lambda: list(tree())):  # noqa: B023
            if entry.path in wanted:
                infos[wanted[entry.path]] = _described(entry)
    return infos


class WebFile(io.RawIOBase):
    """Each read asks for its own range. A server that ignores ranges is read as one stream."""

    def __init__(self, url: str, size: int | None = None) -> None:
        self._url = url
        self._size = size
        self._position = 0
        self._stream: Any = None
        """A response that holds the whole file."""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if whence == os.SEEK_END:
            self._size = int(info(self._url)["size"]) if self._size is None else self._size
            offset += self._size
        self._position = offset + (self._position if whence == os.SEEK_CUR else 0)
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def read(self, size: int = -1) -> bytes:
        """A server may send less than the range that was asked for, so this asks again."""
        blocks = []
        has_more = True
        while size and has_more:
            block, has_more = patiently(functools.partial(self._fetch, size))
            blocks.append(block)
            self._position += len(block)
            size -= len(block) if size > 0 else 0
        return b"".join(blocks)

    def _fetch(self, size: int) -> tuple[bytes, bool]:
        """Up to `size` bytes, and whether another request could give more."""
        import requests
        import urllib3

        start = self._position
        if self._stream is None or self._stream.raw.tell() > start:
            self._drop_stream()
            last = "" if size < 0 else start + size - 1
            try:
                response = _request("GET", self._url, Range=f"bytes={start}-{last}")
            except requests.HTTPError as error:
                if _response_of(error).status_code == 416:  # past the end
                    return b"", False
                raise
            if response.status_code == 206:
                data = bytes(response.content)
                total = response.headers.get("Content-Range", "").rpartition("/")[2]
                return data, bool(data) and str(start + len(data)) != total
            self._stream = response
        body = self._stream.raw
        if start - body.tell() > _LONGEST_SKIP:
            raise OSError("its server ignores requests for a range of bytes. Download it first")
        try:
            body.read(start - body.tell())
            return bytes(body.read(None if size < 0 else size)), False
        except urllib3.exceptions.HTTPError as error:
            self._drop_stream()
            raise requests.ConnectionError from error

    def _drop_stream(self) -> None:
        if self._stream is not None:
            self._stream.close()
            self._stream = None

    def close(self) -> None:
        self._drop_stream()
        super().close()

"""A model hub on loopback, which serves folders and notes what it is asked."""

import hashlib
import json
import os
import re
from urllib.parse import unquote, urlsplit

from servers import Handler, serving

_REVISION = r"(?P<revision>refs/pr/\d+|[^/]+)"
_API = re.compile(
    r"/api/(?:models|datasets)/(?P<repo>[^/]+/[^/]+)"
    rf"(?:/(?P<call>revision|tree|paths-info)/{_REVISION}/?(?P<path>.*))?"
)
_FILE = re.compile(rf"/(?:datasets/)?(?P<repo>[^/]+/[^/]+)/resolve/{_REVISION}/(?P<path>.*)")


def _sha(data):
    return hashlib.sha1(data).hexdigest()


class _Hub(Handler):
    def answer(self):
        url = urlsplit(self.path)
        match = _API.fullmatch(unquote(url.path)) or _FILE.fullmatch(unquote(url.path))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        revisions = self.server.repos.get(match["repo"]) if match else None
        if revisions is None:
            return self.reply(404, headers={"X-Error-Code": "RepoNotFound"})
        commits = {_sha(name.encode()): folder for name, folder in revisions.items()}
        revision = match["revision"] or "main"
        if isinstance(revisions.get(revision), str):  # a branch that has moved to another commit
            revision = revisions[revision]
        commit = revision if revision in commits else _sha(revision.encode())
        if commit not in commits:
            return self.reply(404, headers={"X-Error-Code": "RevisionNotFound"})
        root = commits[commit]
        path = root / (match["path"] or "")
        if not path.exists():
            return self.reply(
                404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}
            )
        if match.re is _FILE:
            data = path.read_bytes()
            return self.send_range(data, {"ETag": f'"{_sha(data)}"', "X-Repo-Commit": commit})
        if match["call"] == "tree":
            paths = path.rglob("*") if "recursive=true" in url.query.lower() else path.iterdir()
            found = [_entry(root, each) for each in sorted(paths)]
        elif match["call"] == "paths-info":
            asked = [root / unquote(name) for name in re.findall("paths=([^&]*)", body)]
            found = [_entry(root, each) for each in asked if each.exists()]
        else:
            files = [str(p.relative_to(root)) for p in sorted(root.rglob("*")) if p.is_file()]
            siblings = [{"rfilename": name} for name in files]
            found = {"id": match["repo"], "sha": commit, "siblings": siblings}
        return self.reply(200, json.dumps(found).encode(), {"Content-Type": "application/json"})


def _entry(root, path):
    data = path.read_bytes() if path.is_file() else b""
    kind = "file" if path.is_file() else "directory"
    return {"type": kind, "path": str(path.relative_to(root)), "size": len(data), "oid": _sha(data)}


def mock_hub(repos):
    """`repos` is {"owner/name": {revision: folder}}. A branch may name a revision instead."""
    return serving(_Hub, repos=repos)


def environment(server, home):
    """For a process that is to know no other hub."""
    others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    return others | {
        "HF_ENDPOINT": server.url,
        "HF_HOME": str(home),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_XET": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    }

"""An export's folder, which appears only when it is complete."""

import glob
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tokenmill import storage
from tokenmill.errors import TokenmillError
from tokenmill.store.lock import is_running
from tokenmill.store.manifest import EXPORTED


def _files(folder: Path) -> set[str]:
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir()}


@contextmanager
def staged(output: str, overwrite: bool) -> Iterator[Path]:
    if storage.is_url(output):
        raise TokenmillError("An export is written to a local folder. Copy it from there.")
    final = Path(output).resolve()
    if final.is_file():
        raise TokenmillError(f"The output {output} is a file. An export is a folder.")
    prefix = f".tokenmill-{final.name}."
    for stale in (
        path
        for folder in (final, final.parent)
        for path in folder.glob(f"{glob.escape(prefix)}*.tmp")
    ):
        pid = stale.name.removeprefix(prefix).removesuffix(".tmp")
        if pid.isdigit() and not is_running(int(pid)):  # left by an export that was killed
            shutil.rmtree(stale, ignore_errors=True)
    present = _files(final)
    if present and not overwrite:
        raise TokenmillError(f"{output} is not empty. Choose another output, or pass --overwrite.")
    with storage.failing_as("write", output):
        earlier = (
            {EXPORTED, *json.loads((final / EXPORTED).read_text())} & present
            if EXPORTED in present
            else set()
        )
        # An existing folder may be a mount, or someone's working directory, so it is kept.
        scratch = (final if final.exists() else final.parent) / f"{prefix}{os.getpid()}.tmp"
        scratch.mkdir(parents=True)
        try:
            yield scratch
            new = _files(scratch)
            for name in sorted(new & present - earlier):
                raise TokenmillError(
                    f"{output}/{name} is not from an export, so it is not replaced. Move it."
                )
            (scratch / EXPORTED).write_text(json.dumps(sorted(new)))
            if not final.exists():
                scratch.rename(final)
                return
            for name in earlier:
                (final / name).unlink()
                if "/" in name:
                    with suppress(OSError):
                        (final / name).parent.rmdir()
            for name in [EXPORTED, *new]:
                (final / name).parent.mkdir(exist_ok=True)
                os.replace(scratch / name, final / name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

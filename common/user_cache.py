"""The user's cache folder. It holds only what HEMRA can make again."""

import os
from pathlib import Path


def cache_path(name: str) -> Path | None:
    """Returns a path in the cache, or None if the environment gives no absolute path for the cache."""
    path = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "hemra", name)
    return path if path.is_absolute() else None


def own_cache_folder(name: str) -> Path | None:
    """Makes a folder in the cache. Its files are trusted, so this returns None if another user can write to it."""
    if (folder := cache_path(name)) is None:
        return None
    try:
        # Check the owner first. Under `sudo`, HOME can be another user's folder, and nothing must be made there.
        existing = next(path for path in (folder, *folder.parents) if path.exists())
        if existing.stat().st_uid != os.geteuid():
            return None
        folder.mkdir(0o700, parents=True, exist_ok=True)
        status = folder.stat()
    except OSError:
        return None
    return folder if status.st_uid == os.geteuid() and not status.st_mode & 0o022 else None

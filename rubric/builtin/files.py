"""Criteria on files and their text."""

import os
import re
from pathlib import Path


def read_text(file: Path, newline: str | None = None) -> str | None:
    """None for anything but a file that can be read: opening a pipe would never return."""
    if not os.path.isfile(file):
        return None
    try:
        with file.open(encoding="utf-8", errors="surrogateescape", newline=newline) as text:
            return text.read()
    except OSError:
        return None


def file_exists(workspace: Path, path: str) -> bool:
    """{path} exists"""
    return os.path.exists(workspace / path)


def file_not_exists(workspace: Path, path: str) -> bool:
    """{path} does not exist"""
    return not os.path.exists(workspace / path)


def file_contains(workspace: Path, path: str, text: str) -> bool:
    """{path} contains {text!r}"""
    content = read_text(workspace / path)
    return content is not None and text in content


def file_contains_regex(workspace: Path, path: str, pattern: str) -> bool:
    """{path} has a match for /{pattern}/"""
    content = read_text(workspace / path)
    return content is not None and re.search(pattern, content) is not None


def file_matches(workspace: Path, path: str, expected: str) -> bool:
    """{path} is the expected text"""
    content = read_text(workspace / path)
    return content is not None and content.strip() == expected.strip()


def files_equal(workspace: Path, path1: str, path2: str) -> bool:
    """{path1} and {path2} are the same"""
    other = read_text(workspace / path2)
    return other is not None and file_matches(workspace, path1, other)


def diff_ratio(workspace: Path, path: str, expected: str) -> float:
    """How close {path} is to the expected text"""
    from difflib import SequenceMatcher

    content = read_text(workspace / path)
    return 0.0 if content is None else SequenceMatcher(None, content.strip(), expected.strip()).ratio()


ALL = (file_exists, file_not_exists, file_contains, file_contains_regex, file_matches, files_equal, diff_ratio)

"""Criteria on what a server answers. In a sandbox, that is one which an earlier command left on loopback."""

from pathlib import Path

from ..processes import MAX_OUTPUT_BYTES


def http_status_equals(workspace: Path, url: str, status: int = 200, timeout: float = 10) -> bool:
    """{url} answers with status {status}"""
    return _get(url, timeout, 0)[0] == status


def http_response_contains(workspace: Path, url: str, text: str, timeout: float = 10) -> bool:
    """The page at {url} contains {text!r}"""
    page = _get(url, timeout, MAX_OUTPUT_BYTES)[1]
    return page is not None and text in page


def _get(url: str, seconds: float, most_bytes: int) -> tuple[int | None, str | None]:
    """The status, if there was an answer, and the page, if it was a success."""
    from http.client import HTTPException
    from urllib.error import HTTPError
    from urllib.request import urlopen

    try:
        with urlopen(url, timeout=seconds) as response:
            return response.status, response.read(most_bytes).decode(errors="replace")
    except HTTPError as error:
        return error.code, None
    except (OSError, HTTPException):
        return None, None


ALL = (http_status_equals, http_response_contains)

"""The rule by which a search finds text: literally, and ignoring letter case."""

from collections.abc import Iterator

from .errors import InputError

MAX_QUERY_CHARS = 1000
# How many matching trials a search returns by default.
SEARCH_LIMIT = 50

# These small letters are second forms of others, such as the dotless i, the long s, the micro sign and the final sigma.
# `str.lower` leaves them as they are, so they would not match their own capitals.
_SECOND_FORMS = (
    "\u00b5\u0131\u017f\u0345\u03c2\u03d0\u03d1\u03d5\u03d6\u03f0\u03f1\u03f5"
    "\u1c80\u1c81\u1c82\u1c83\u1c84\u1c85\u1c86\u1c87\u1c88\u1e9b\u1fbe"
)
_USUAL_FORMS = {letter: letter.upper().lower() for letter in _SECOND_FORMS}
# The capitals of these three are several characters long.
_USUAL_FORMS |= {"\u1fd3": "\u0390", "\u1fe3": "\u03b0", "\ufb05": "\ufb06"}


def checked_query(text: str) -> str:
    if not text.strip():
        raise InputError("there is no text to search for; give a word, a phrase or a piece of code")
    if len(text) > MAX_QUERY_CHARS:
        raise InputError(f"the text to search for is over the limit of {MAX_QUERY_CHARS:,} characters; use a part")
    return text


def folded(text: str) -> str:
    """Returns the text in lower case, with one form for all the letters that share a capital.

    Unlike with `str.lower`, the length never changes, and a letter's result does not depend on its neighbours.
    """
    text = text.replace("İ", "i").lower()
    if not text.isascii():
        for letter, usual in _USUAL_FORMS.items():  # This is much faster than `str.translate`.
            text = text.replace(letter, usual)
    return text


def matches(wanted: str, text: str) -> Iterator[tuple[int, int]]:
    """Yields the start and end of each place where the text holds `wanted`."""
    if not wanted:
        return
    wanted, text, end = folded(wanted), folded(text), 0
    while (start := text.find(wanted, end)) >= 0:
        end = start + len(wanted)
        yield start, end

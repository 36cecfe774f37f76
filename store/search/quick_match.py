"""Tests whether JSON may hold a text, without decoding it. Hyperscan is much faster at that than `lower` and `in`."""

import hyperscan
import msgspec

from hemra.common.find_text import folded

_LONGEST_PATTERN_CHARS = 60
# These letters have forms that are not ASCII. The pattern must match those too.
_OTHER_FORMS = {
    "i": "İ\N{LATIN SMALL LETTER DOTLESS I}",
    "k": "\N{KELVIN SIGN}",
    "s": "\N{LATIN SMALL LETTER LONG S}",
}


class QuickMatch:
    """Tests JSON that msgspec wrote. If `may_be_in` returns false, none of the JSON's strings holds the text."""

    def __init__(self, wanted: str) -> None:
        pattern = b"".join(map(_pattern, folded(wanted)[:_LONGEST_PATTERN_CHARS]))
        self._database = hyperscan.Database()
        self._database.compile([pattern], flags=hyperscan.HS_FLAG_CASELESS | hyperscan.HS_FLAG_SINGLEMATCH)

    def may_be_in(self, data: bytes) -> bool:
        found = []
        self._database.scan(data, lambda *match: found.append(match))
        return bool(found)


def _pattern(character: str) -> bytes:
    if not character.isascii():
        return rb"[\xc2-\xf4][\x80-\xbf]+"  # Match any non-ASCII character, because the case may differ.
    spellings = (msgspec.json.encode(one)[1:-1] for one in character + _OTHER_FORMS.get(character, ""))
    return b"(?:%s)" % b"|".join(b"".join(rb"\x%02x" % byte for byte in spelling) for spelling in spellings)

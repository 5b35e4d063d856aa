"""Replace email addresses and public IPv4 addresses, as FineWeb does.

    Ask ann@mill.org or bo@mill.org at 8.8.8.8, not 10.0.0.1
    Ask email@example.com or firstname.lastname@example.org at 22.214.171.124, not 10.0.0.1

The stand-ins are used in turn. FineWeb carries the turn from one document to the next, so its text
depends on how the work was divided. Here the turn starts again in every record.

A pattern for a whole address would be tried at every letter or digit of a text, and on a long word
would take quadratic time. So the search is for an address's `@` or its dots, and goes outwards.
"""

import ipaddress
import re
from collections.abc import Iterator
from itertools import chain, count, cycle

from tokenmill.base.tokens import Span

_EMAILS = ("email@example.com", "firstname.lastname@example.org")
_IPS = (
    "22.214.171.124", "126.96.36.199", "188.8.131.52", "184.108.40.206", "220.127.116.11",
    "18.104.22.168",
)  # fmt: skip
_SPARE_IPS = ipaddress.IPv4Address("198.18.0.0")  # a range that is reserved for tests

_LONGEST_NAME = 256  # four times what the standard allows before the @
_LETTERS = "A-Za-z0-9À-ÖØ-öø-ɏ"  # FineWeb takes only ASCII, and so leaves half of müller@b.org
_ATOM = rf"[{_LETTERS}!#$%&'*+/=?^_`{{|}}~-]++"
_REVERSED_NAME = re.compile(rf"{_ATOM}(?:\.{_ATOM})*+")
_NAME_START = re.compile(r"\b(?!\.)")
_ESCAPES = ("\\n", "\\r", "\\t")  # in code or JSON, the letter is not part of an address after it
_OCTET = r"(?:25[0-5]|2[0-4][0-9]|[01]?[0-9]{1,2})"
_IP = re.compile(rf"{_OCTET}(?:\.{_OCTET}){{3}}")
_LABEL = rf"[{_LETTERS}](?:[{_LETTERS}-]{{0,255}}[{_LETTERS}])?"
_DOMAIN = re.compile(rf"@(?:{_LABEL}(?:\.{_LABEL})+|\[{_IP.pattern}\])")
_DOTTED_DIGITS = re.compile(r"\.[0-9]{1,3}\.[0-9]{1,3}\.[0-9][0-9.]*")
_DIGITS_BEFORE = 3


def find_emails(text: str) -> Iterator[Span]:
    end = 0
    for domain in _DOMAIN.finditer(text) if "@" in text else ():
        at = domain.start()
        name = _REVERSED_NAME.match(text[max(end, at - _LONGEST_NAME) : at][::-1])
        if name is None:
            continue
        earliest = at - name.end()
        # An address starts where a word does, so the quote in 'ann@mill.org' is not part of it.
        boundary = _NAME_START.search(text, earliest, at + 1)
        if boundary and boundary.start() < at:
            start = boundary.start()
        elif text[earliest:at].strip("!#$%&'*+/=?^`{|}~-."):  # as after a Chinese character
            start = earliest
        else:
            continue
        if text[start - 1 : start + 1] in _ESCAPES and start + 1 < at:
            start += 1
        end = domain.end()
        yield start, end


def find_public_ips(text: str) -> Iterator[Span]:
    end = 0
    for dotted in _DOTTED_DIGITS.finditer(text):
        for found in _IP.finditer(text, max(end, dotted.start() - _DIGITS_BEFORE), dotted.end()):
            end = found.end()
            try:
                if ipaddress.IPv4Address(found[0]).is_global:
                    yield found.span()
            except ValueError:  # it has a leading zero, and so is more likely a date or a version
                pass


def has_address(text: str) -> bool:
    return any(find_emails(text)) or any(find_public_ips(text))


class Redactor:
    """Replaces the addresses in one record, which may have several strings.

    With `consistent`, each address has a stand-in of its own, so that a tool call in a chat still
    names the address that the user asked for.
    """

    def __init__(self, consistent: bool = False) -> None:
        emails: Iterator[str] = cycle(_EMAILS)
        ips: Iterator[str] = cycle(_IPS)
        if consistent:
            emails = chain(_EMAILS, (f"email{number}@example.com" for number in count(3)))
            ips = chain(_IPS, (str(_SPARE_IPS + number) for number in count(1)))
        self._kinds = ((find_emails, emails), (find_public_ips, ips))
        self._consistent = consistent
        self._replaced: dict[str, str] = {}
        self.bytes_added = 0

    def __call__(self, text: str) -> str:
        for find, stand_ins in self._kinds:
            pieces: list[str] = []
            position = 0
            for start, end in find(text):
                address = text[start:end]
                if not (self._consistent and address in self._replaced):
                    self._replaced[address] = next(stand_ins)
                stand_in = self._replaced[address]
                self.bytes_added += 0 if stand_in == address else len(stand_in)
                pieces += text[position:start], stand_in
                position = end
            if pieces:
                text = "".join([*pieces, text[position:]])
        return text


def without_addresses_of(text: str, other: str) -> str:
    """Replace in `other` only those addresses that `text` has, even inside a URL."""
    for find, stand_in in ((_bare_emails, _EMAILS[0]), (find_public_ips, _IPS[0])):
        if spans := list(find(other)):
            known = {text[start:end].lower() for start, end in find(text)}
            for start, end in reversed(spans):
                if other[start:end].lower() in known:
                    other = other[:start] + stand_in + other[end:]
    return other


def _bare_emails(text: str) -> Iterator[Span]:
    """Yield the addresses without what a URL puts before one, as in `a.org/stop?to=b@c.org`."""
    for start, end in find_emails(text):
        yield max(start, *(text.rfind(sign, start, end) + 1 for sign in "/?=&")), end


def masked(text: str) -> str:
    """Hide addresses from a message or a report: `ann@mill.org` becomes `•••@••••.•••`."""
    for find in (find_emails, find_public_ips):
        for start, end in list(find(text)):
            if text[start:end] not in (*_EMAILS, *_IPS):
                text = text[:start] + re.sub("[^@.]", "•", text[start:end]) + text[end:]
    return text

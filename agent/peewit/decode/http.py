"""Marks requests and replies of HTTP and its kin (RTSP) in the clear, on any port."""

import re
from functools import lru_cache
from urllib.parse import unquote_to_bytes
from zlib import crc32

import numpy as np

from peewit.columns import Column
from peewit.decode import marks as mark
from peewit.decode.marks import Marks
from peewit.decode.packets import Payloads
from peewit.decode.text import heads, matching, tails, word

_METHODS = [word(name) for name in (b"GET ", b"POST", b"HEAD", b"PUT ", b"OPTI", b"DELE", b"PATC", b"TRAC", b"PROP")]
_REPLIES = [word(b"HTTP"), word(b"RTSP")]
OPENINGS = _METHODS + _REPLIES
_LINE_BYTES, _BODY_BYTES = 192, 96

_INJECTION = re.compile(
    rb"""\.\.[/\\]|/etc/(passwd|shadow)|win\.ini|\x00|<script|<svg|<img|<\?php|javascript:|\bon(error|load)=|\$\{|\$\(|`
    |\bunion\b.{1,20}\bselect\b|\bselect\b.{1,60}\bfrom\b|\(select\b|\b(sleep|benchmark|extractvalue|concat|chr)\(
    |\bwaitfor\ delay|\border\ by\ \d|['")\d]\ +(or|and)\ +['"(]?\w+['"]?\ *(=|like\b|>|<)|'\ *(--|\#|;|\)|$|&)|['"]{3}
    |[;|]\ *(cat|ls|id|wget|curl|sh|rm|cd|echo|ping|uname|whoami|nc|busybox|sleep)(\ |$|&|;)|(php|file|expect)://""",
    re.VERBOSE,
)
_PASSWORD = re.compile(rb"(passw(or)?d|pass|pwd?)\"?[=:]")
_FORM_FIELDS = re.compile(rb"\n\r\n(\w+=[ -~]*)$")
_LOGIN_PAGE = re.compile(rb"log[io]n|sign_?in")


def mark_http(payloads: Payloads, rows: Column, openings: Column, found: Marks) -> None:
    """`rows` are TCP payloads, and `openings` their first words: each is one of `OPENINGS`."""
    is_reply = (openings == _REPLIES[0]) | (openings == _REPLIES[1])
    _mark_replies(payloads, rows[is_reply], found)
    _mark_requests(payloads, rows[~is_reply], openings[~is_reply] == word(b"POST"), found)


def _mark_replies(payloads: Payloads, rows: Column, found: Marks) -> None:
    status = (heads(payloads, rows, 12)[:, 9:].astype(np.int16) - ord("0")) @ np.array([100, 10, 1], np.int16)
    refused = (status == 401) | (status == 407)
    found.marks[rows[(status >= 400) & (status < 600) & ~refused]] |= mark.HTTP_ERROR
    # Clients commonly ask without their password first, so each success excuses one refusal.
    found.refusals[rows] = refused.astype(np.int8) - ((status >= 200) & (status < 400))


def _mark_requests(payloads: Payloads, rows: Column, posts: Column, found: Marks) -> None:
    if not len(rows):
        return
    starts = heads(payloads, rows, _LINE_BYTES).view(f"S{_LINE_BYTES}").ravel().tolist()
    read = np.array([_read_request_line(start.partition(b"\r")[0]) for start in starts], np.uint64)
    found.token[rows] = read >> np.uint64(16)
    found.marks[rows] |= read.astype(np.uint16)
    if len(posts := rows[posts]):
        bodies = tails(payloads, posts, _BODY_BYTES)
        found.marks[posts[matching(_PASSWORD.search, bodies)]] |= mark.LOGIN_TRY
        found.marks[posts[matching(_is_injected_form, bodies)]] |= mark.INJECTION


def _is_injected_form(tail: bytes) -> object:
    """Only a form's fields are searched: other bodies may hold anything."""
    fields = _FORM_FIELDS.search(tail)
    return fields and _INJECTION.search(_unquoted(fields[1]))


def _unquoted(text: bytes) -> bytes:
    return unquote_to_bytes(text.replace(b"+", b" ")).lower()


@lru_cache(maxsize=4096)
def _read_request_line(line: bytes) -> int:
    """A digest of the path above the line's sixteen bits of marks."""
    method, _, rest = line.partition(b" ")
    if not rest.startswith((b"/", b"*", b"http", b"rtsp", b".")):
        return 0  # FTP and POP3 have commands that begin alike
    target = _unquoted(rest.rpartition(b" HTTP/")[0] or rest)
    path = target.partition(b"?")[0]
    marks = mark.REQUEST | mark.HTTP_REQUEST
    if _INJECTION.search(target):
        marks |= mark.INJECTION
    if _PASSWORD.search(target) or (method == b"POST" and _LOGIN_PAGE.search(path)):
        marks |= mark.LOGIN_TRY
    return crc32(path) << 16 | marks

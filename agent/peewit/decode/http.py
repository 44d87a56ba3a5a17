"""Marks requests and replies of HTTP and its kin (RTSP) in the clear, on any port."""

import re
from functools import lru_cache
from urllib.parse import unquote_to_bytes
from zlib import crc32

import numpy as np

from peewit.columns import Column
from peewit.decode import marks as mark
from peewit.decode.marks import Marks, port_set
from peewit.decode.packets import Packets, Payloads
from peewit.decode.text import KEPT_BYTES, among, heads, whole_heads, word

_METHODS = [word(name) for name in (b"GET ", b"POST", b"HEAD", b"PUT ", b"OPTI", b"DELE", b"PATC", b"TRAC", b"PROP")]
_REPLIES = [word(b"HTTP"), word(b"RTSP")]
OPENINGS = _METHODS + _REPLIES
_LINE_BYTES = 256
_UNSEEN = -1  # credentials that were cut off: the sequence number stands in, so that every try counts as new
_WEB_PORTS = port_set(80, 81, 3000, 5000, 8000, 8008, 8080, 8081, 8123, 8888)

_INJECTION = re.compile(
    rb"""\.\.[/\\]|/etc/(passwd|shadow)|win\.ini|\x00|<script|<svg|<img|<\?php|javascript:|\bon(error|load)=|\$\(|`
    |\$\{(\w+:|ifs|[\d\#@$(])
    |\bunion\b.{1,20}\bselect\b|\bselect\b.{1,60}\bfrom\b|\(select\b|\b(sleep|benchmark|extractvalue|concat|chr)\(
    |\bwaitfor\ delay|\border\ by\ \d|['")\d]\ +(or|and)\ +['"(]?\w+['"]?\ *(=|like\b|>|<)|'\ *(--|\#|;|\)|$|&)|['"]{3}
    |[;|]\ *(cat|ls|id|wget|curl|sh|rm|cd|echo|ping|uname|whoami|nc|busybox|sleep)(\ |$|&|;)|(php|file|expect)://""",
    re.VERBOSE,
)
_PASSWORD = re.compile(rb"(?i)(?:passw(?:or)?d|pass|pwd?)\"? ?[=:][^&,]*")
_USER = re.compile(rb"(?i)(?:user|name|login|log|email)\"? ?[=:][^&,]*")
_FIXED_SECRET = re.compile(rb"uthorization: (?:[Bb]asic|Bearer) (\S+)")
_FORM_OR_JSON = re.compile(rb"\w{1,32}=|\{")
FORM_INITIALS = np.array([bool(re.match(rb"[a-zU_{]", bytes([byte]))) for byte in range(256)])
_LOGIN_PAGE = re.compile(rb"(?i)log[io]n|sign_?in")
_TO_LOGIN_PAGE = re.compile(rb"(?i)\nlocation:[^\r?]*(log[io]n|sign_?in)")
# A database's own interface takes whole statements. An injection has to break into one, so it never begins as one.
_STATEMENT = re.compile(rb"(?<==)(select|show|with)(\+|%20)[^&]*", re.IGNORECASE)


def mark_http(payloads: Payloads, rows: Column, openings: Column, found: Marks) -> None:
    """`rows` are TCP payloads, and `openings` their first words: each is one of `OPENINGS`."""
    is_reply = (openings == _REPLIES[0]) | (openings == _REPLIES[1])
    _mark_replies(payloads, rows[is_reply], found)
    _mark_requests(payloads, rows[~is_reply], found)


def _mark_replies(payloads: Payloads, rows: Column, found: Marks) -> None:
    status = (heads(payloads, rows, 12)[:, 9:].astype(np.int16) - ord("0")) @ np.array([100, 10, 1], np.int16)
    refused = (status == 401) | (status == 407)
    found.marks[rows[(status >= 400) & (status < 600) & ~refused]] |= mark.HTTP_ERROR
    found.marks[rows[(status // 100 == 2) | (status == 304)]] |= mark.HTTP_FOUND
    if len(moved := rows[among(status, (301, 302, 303, 307))]):
        found.marks[moved[[bool(_TO_LOGIN_PAGE.search(head)) for head in whole_heads(payloads, moved)]]] |= (
            mark.HTTP_ERROR
        )
    # Clients commonly ask without their password first, so each success excuses one refusal.
    found.refusals[rows] = refused.astype(np.int8) - ((status >= 200) & (status < 400))


def _mark_requests(payloads: Payloads, rows: Column, found: Marks) -> None:
    if len(rows):
        marks, credentials, paths = np.array(list(zip(*map(_read_request, whole_heads(payloads, rows)), strict=True)))
        found.marks[rows] |= marks.astype(np.uint16)
        seqs = found.token.take(rows).view(np.int64) >> 32
        found.token[rows] = np.where(credentials == _UNSEEN, seqs, credentials) << 32 | paths


def may_be_forms(packets: Packets, rows: Column, openings: Column) -> Column:
    return FORM_INITIALS.take(openings & 0xFF) & _WEB_PORTS.take(packets.dst_port.take(rows))


def mark_lone_forms(payloads: Payloads, rows: Column, found: Marks) -> None:
    """Many clients send a form in a packet of its own, after the headers."""
    for row, body in zip(rows.tolist(), whole_heads(payloads, rows), strict=True):
        marks, credentials = _read_form(body)
        found.marks[row] |= marks
        if credentials and not marks:
            found.marks[row] |= mark.LOGIN_TRY
            found.token[row] = crc32(credentials) << 32


@lru_cache(maxsize=1024)  # devices poll with the same words
def _read_request(request: bytes) -> tuple[int, int, int]:
    """Its marks, a digest of its credentials, and one of its path."""
    head, ended, body = request.partition(b"\r\n\r\n")
    marks, path, credentials, is_login_page = _read_request_line(head[:_LINE_BYTES].partition(b"\r")[0])
    if not marks:
        return 0, _UNSEEN, 0
    if b"${jndi" in head or b": () {" in head:  # Log4Shell and Shellshock come in headers
        marks |= mark.INJECTION
    if body:
        form_marks, in_form = _read_form(body)
        marks, credentials = marks | form_marks, credentials + in_form
    if b"uthorization: " in head:
        secret = _FIXED_SECRET.search(head)
        credentials += secret[1] if secret else b""  # other schemes differ each time, whatever the password
    elif ended and not credentials and not (is_login_page and len(request) == KEPT_BYTES):
        credentials = b"none"  # asking without a password, again and again, is not guessing
    if (credentials or is_login_page) and not marks & mark.INJECTION:
        marks |= mark.LOGIN_TRY
    return marks, _UNSEEN if is_login_page and not credentials else crc32(credentials), path


@lru_cache(maxsize=2048)
def _read_request_line(line: bytes) -> tuple[int, int, bytes, bool]:
    """Its marks, a digest of its path, any credentials in its query, and whether it posts to a login page."""
    method, _, rest = line.partition(b" ")
    if not rest.startswith((b"/", b"*", b"http", b"rtsp", b".")):
        return 0, 0, b"", False  # FTP and POP3 have commands that begin alike
    target = rest.rpartition(b" HTTP/")[0] or rest
    path, _, query = target.partition(b"?")
    marks = mark.REQUEST | mark.HTTP_REQUEST | (mark.INJECTION if _is_injection(target) else 0)
    return marks, crc32(path), _credentials(query), method == b"POST" and bool(_LOGIN_PAGE.search(path))


def _read_form(body: bytes) -> tuple[int, bytes]:
    """Its marks and credentials. Only a form's fields are searched for injection: other bodies may hold anything."""
    if not _FORM_OR_JSON.match(body):
        return 0, b""
    return mark.INJECTION if body[:1] != b"{" and _is_injection(body) else 0, _credentials(body)


def _credentials(fields: bytes) -> bytes:
    return b"".join(_USER.findall(fields) + passwords) if (passwords := _PASSWORD.findall(fields)) else b""


def _is_injection(fields: bytes) -> bool:
    return bool(_INJECTION.search(unquote_to_bytes(_STATEMENT.sub(b"", fields).replace(b"+", b" ")).lower()))

"""Capture filters in tcpdump's language, compiled by libpcap."""

import contextlib
import ctypes

from peewit.errors import PeewitError

INSTRUCTION = 8  # bytes
_LIBRARIES = ("libpcap.so.1", "libpcap.so.0.8", "libpcap.dylib", "wpcap")
_DLT_OF_LINK = {101: 12}  # raw IP has one number in files, and another in the library
_SNAP_LENGTH, _NETMASK_UNKNOWN = 262_144, 0xFFFFFFFF


class _Program(ctypes.Structure):
    _fields_ = (("length", ctypes.c_uint), ("instructions", ctypes.c_void_p))


def compile_filter(expression: str, link: int) -> bytes:
    """The classic BPF program for frames of this pcap link type."""
    pcap, program = _libpcap(), _Program()
    pcap.pcap_open_dead.restype, pcap.pcap_geterr.restype = ctypes.c_void_p, ctypes.c_char_p
    handle = ctypes.c_void_p(pcap.pcap_open_dead(_DLT_OF_LINK.get(link, link), _SNAP_LENGTH))
    text = expression.encode(errors="replace").replace(b"\0", b"?")  # a zero would end it early
    try:
        if pcap.pcap_compile(handle, ctypes.byref(program), text, 1, ctypes.c_uint(_NETMASK_UNKNOWN)):
            why = pcap.pcap_geterr(handle).decode(errors="replace")
            raise PeewitError(
                f"cannot use the filter {expression!r} ({why}); write it as for tcpdump, see pcap-filter(7)"
            )
        return ctypes.string_at(program.instructions, program.length * INSTRUCTION)
    finally:
        pcap.pcap_freecode(ctypes.byref(program))
        pcap.pcap_close(handle)


def _libpcap() -> ctypes.CDLL:
    for name in _LIBRARIES:
        with contextlib.suppress(OSError):
            return ctypes.CDLL(name)
    raise PeewitError("a capture filter needs libpcap: install it (apt install libpcap0.8)")

"""Capture filters in tcpdump's language, compiled by libpcap through Scapy."""

import ctypes

from peewit.errors import PeewitError

INSTRUCTION = 8  # bytes


def compile_filter(expression: str, link: int) -> bytes:
    """The classic BPF program for frames of this pcap link type."""
    from scapy.arch import common
    from scapy.error import Scapy_Exception

    try:
        program = common.compile_filter(expression, linktype=link)
    except ImportError:
        raise PeewitError("a capture filter needs libpcap: install it (apt install libpcap0.8)") from None
    except Scapy_Exception as error:
        raise PeewitError(f"{error}; write the filter as for tcpdump, see pcap-filter(7)") from None
    return ctypes.string_at(program.bf_insns, program.bf_len * INSTRUCTION)

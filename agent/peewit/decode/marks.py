"""What is read from payloads: a few numbers a packet. The payloads themselves go no further."""

from dataclasses import dataclass

import numpy as np

from peewit.columns import Column, Columns, Int8, UInt16, UInt64

REQUEST = 1  # asks a server for work: an HTTP request, or a query to a UDP service
HTTP_REQUEST = 2  # `token` stands for its path
HTTP_ERROR = 4  # or a redirection to a login page, which is how many devices say "not found"
INJECTION = 8  # a request that holds the syntax of SQL, a shell, a script or a climb out of the web root
LOGIN_TRY = 16  # a login form, a password, an SNMP community, or the start of an SSH key exchange
LOGIN_ACCEPTED = 32
DNS_ANSWER = 64  # `token` is the transaction id above a digest of the answer
DNS_QUERY = 128  # `token` is the transaction id, placed likewise
CLAIM = 256  # ARP or neighbour discovery: `token` is the MAC said to hold the source address
DHCP_OFFER = 512  # or acknowledgement: `token` stands for the client and transaction, `ack` for the settings
MQTT = 1024  # a packet of an MQTT connection, in the clear or under TLS
NOTED = 2048  # the MQTT reader has notes on it
HTTP_FOUND = 4096
COUNTED = REQUEST | HTTP_REQUEST | HTTP_ERROR | HTTP_FOUND | INJECTION | LOGIN_TRY | LOGIN_ACCEPTED  # by features


@dataclass
class Marks(Columns):
    marks: UInt16  # the bits above
    refusals: Int8  # logins that this packet refuses; negative when an accepted login excuses earlier ones
    messages: UInt16  # MQTT messages that a client publishes in this packet
    token: UInt64  # by default the bytes that count up in a stream: TCP's numbers or a datagram's first 12


def port_set(*ports: int) -> Column:
    """A table that says of each port number whether it is one of these."""
    table = np.zeros(1 << 16, bool)
    table[list(ports)] = True
    return table

"""What the MQTT reader tells detection beyond its marks: the rare events that need a name."""

from enum import IntEnum, auto
from typing import NamedTuple

LONGEST_NAME = 128  # bytes kept of a client id or a topic


class Event(IntEnum):
    CONNECTS = auto()
    PUBLISHES = auto()  # a sample of the messages, and every large one
    SUBSCRIBES_WIDELY = auto()
    MALFORMED = auto()
    SPEAKS_OUT_OF_TURN = auto()  # the connection opens with something other than a CONNECT
    LEAVES = auto()
    FOLLOWS_BROKER_OUT = auto()  # the client closes after the broker did, so it was alive when it was dropped
    ACCEPTED = auto()
    DROPPED = auto()


FROM_BROKER = (Event.ACCEPTED, Event.DROPPED)  # the others are noted on a client's packets


class Note(NamedTuple):
    event: Event
    client: bytes | None  # its id; None if the CONNECT was not seen
    text: bytes = b""  # the topic, the filter, or what is malformed
    size: int = 0

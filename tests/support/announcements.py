"""Frames in which a device says its name. Scapy writes the messages."""

from scapy.layers.dhcp import BOOTP, DHCP
from scapy.layers.dns import DNS, DNSRR

from support.traffic import BROADCAST, mac_of, udp

HOSTILE = '=1+<img src=x>[red]"\\\x1b]0;x\x07\u202e'
SPELT_OUT = r'=1+<img src=x>[red]"\\x1b]0;x\x07\u202e'


def dhcp_message(mac, *options):
    return bytes(
        BOOTP(chaddr=bytes.fromhex(mac.replace(":", ""))) / DHCP(options=[("message-type", 3), *options, "end"])
    )


def mdns_message(name, address, compressed=True):
    host = name.encode() + b".local"
    records = [
        DNSRR(rrname="_http._tcp.local", type="PTR", rdata=host),
        DNSRR(rrname=host, type="AAAA" if ":" in address else "A", rdata=address),
    ]
    message = DNS(qr=1, qd=[], an=records)
    return bytes(message.compress() if compressed else message)


def dhcp(at, address, name, sent_by=None):
    message, macs = dhcp_message(mac_of(address), ("hostname", name.encode())), (mac_of(sent_by or address), BROADCAST)
    return [(at, udp("0.0.0.0", 68, "255.255.255.255", 67, message, macs=macs))]


def mdns(at, address, name, sent_by=None):
    sender = sent_by or address
    macs = mac_of(sender), "01:00:5e:00:00:fb"
    return [(at, udp(sender, 5353, "224.0.0.251", 5353, mdns_message(name, address), macs=macs))]

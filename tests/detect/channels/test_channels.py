import json
from dataclasses import replace

import pytest

from peewit.detect.channels import tracking
from peewit.detect.channels.baseline import ChannelBaseline, Route, SavedBaseline, Service
from peewit.detect.channels.detector import ChannelDetector
from peewit.detect.channels.tracking import MAX_CHANNELS
from peewit.flows import buffer
from peewit.incidents.settings import Rule
from peewit_trainer.compromise.channels import Channel, Dice, Rhythm, Server
from peewit_trainer.compromise.synthetic import DAY, HOUR, MINUTE, START, Connection, Wire
from support.traffic import new_pipeline

CAMERA, PLUG = "192.168.1.20", "192.168.1.30"
CLOUD, BAD = Server("52.1.1.1", 443, "api.ring.com"), Server("45.9.8.7", 4444)
ROUTINE, BEACON = Rhythm("connections", 30 * MINUTE, 600, 3000), Rhythm("connections", 60, 200, 40)
LATER = 2 * DAY + 100


class Home:
    """A camera that calls its maker every half hour."""

    def __init__(self, days=2.3, routine=ROUTINE, cloud=CLOUD):
        self.wire, self.dice = Wire(), Dice(1)
        self.to(cloud, 1).keep_rhythm(routine, days * DAY)

    def to(self, server, start=LATER, device=CAMERA):
        return Channel(self.wire, self.dice, device, server, start)

    def upload(self, server=BAD, start=LATER, size=2_000_000, duration=5):
        self.to(server).transfer(start, size, duration, is_download=False, pause=max(duration / 200, 1))

    def login(self, client, server, port, start=LATER):
        connection, time = self.to(Server(server, port), device=client).connect(start)
        connection.close(connection.exchange(connection.exchange(time, 30, 200) + 2, 20, 900))

    def alerts(self, pipeline=None, size=20_000, change=lambda trace: trace, may_wait=True):
        pipeline, trace = pipeline or new_pipeline(), change(self.wire.trace("home"))
        batches = (replace(frames, more=may_wait) for frames in trace.batches(size))
        return [alert for frames in batches for alert in pipeline.feed(frames)] + pipeline.finish()

    def opened(self, **options):
        return [alert for alert in self.alerts(**options) if alert.state == "open"]

    def found(self, **options):
        return [(alert.category, alert.severity, alert.source.ip) for alert in self.opened(**options)]


CALL_BACK, UPLOAD = [("c2", "medium", CAMERA)], [("exfiltration", "medium", CAMERA)]


def test_a_call_back_is_one_incident_in_plain_words():
    home = Home()
    home.to(BAD).keep_rhythm(replace(BEACON, transport="udp"), 15.5 * MINUTE)
    opened, *_, closed = home.alerts()
    assert opened.id == closed.id
    assert opened.time.timestamp() - START - LATER < 4 * MINUTE
    assert (opened.target.ip, opened.target.port, opened.detector) == (BAD.address, 4444, "channels")
    assert closed.summary.startswith(
        "192.168.1.20 has called 45.9.8.7 port 4444 every 60 s for 15 minutes. In 2 days it had talked only to ring.com"
    )


@pytest.mark.parametrize(
    ("server", "rhythm"),
    [
        (BAD, replace(BEACON, jitter=0.5, variation=0.3)),
        (BAD, Rhythm("kept", 60, 2, 2)),
        (BAD, Rhythm("udp", 30, 60, 0)),
        (BAD, Rhythm("connections", 3, 300, 500)),
        (BAD, replace(BEACON, period=HOUR / 2)),
        (replace(BAD, port=443), BEACON),
        (replace(BAD, port=123), Rhythm("udp", 30, 90, 20)),
        (Server(CLOUD.address, 443, "evil.duckdns.org"), BEACON),
    ],
    ids=["jitter", "heartbeat", "one-way", "brief", "slow", "usual-port", "time-port", "name-on-usual-address"],
)
@pytest.mark.parametrize("snap", [1514, 54], ids=["whole", "headers"])
def test_call_backs_of_every_kind_are_caught(server, rhythm, snap):
    home = Home()
    home.to(server).keep_rhythm(rhythm, rhythm.period * 9)
    is_hidden = snap == 54 and server.address == CLOUD.address  # only its name gives it away
    assert home.found(change=lambda trace: trace.snapped(snap)) == ([] if is_hidden else CALL_BACK)


@pytest.mark.parametrize(
    ("behaviour", "category"),
    [
        (Channel.reverse_shell, "c2"),
        (Channel.chat_bot, "c2"),
        (Channel.call_dead_server, "c2"),
        (Channel.mine, "mining"),
    ],
)
def test_other_malware_is_caught_and_named(behaviour, category):
    home = Home()
    behaviour(home.to(BAD))
    *earlier, last = home.found()
    assert last == (category, "medium", CAMERA)
    assert earlier in ([], CALL_BACK)  # a miner that cannot be read takes a while to tell


@pytest.mark.parametrize(("domain", "expected"), [("amazonaws.com", CALL_BACK), ("ring.com", [])])
def test_a_new_port_is_usual_under_the_makers_domain_but_not_under_one_that_anybody_can_rent(domain, expected):
    home = Home(cloud=replace(CLOUD, name=f"iot.{domain}"))
    home.to(replace(BAD, name=f"host7.{domain}")).keep_rhythm(BEACON, 600)
    assert home.found() == expected


def test_a_domain_can_be_allowed():
    home, pipeline = Home(), new_pipeline()
    home.to(replace(BAD, name="a.evil.net")).keep_rhythm(BEACON, 600)
    assert [alert.target.domain for alert in home.opened()] == ["evil.net"]
    pipeline.allow([Rule(domain="evil.net")])
    assert home.opened(pipeline=pipeline) == []


def test_ordinary_changes_raise_nothing():
    home = Home(days=3)
    home.to(Server("13.1.1.1", 80, "fw.cdn.net")).transfer(LATER, 20_000_000, 90, is_download=True)
    home.to(Server("18.1.1.1", 443)).keep_rhythm(ROUTINE, DAY)  # a new region
    home.to(Server("19.1.1.1", 3478)).keep_rhythm(Rhythm("udp", 10, 20, 60), 600)
    home.to(CLOUD).try_in_vain(5, 0, 600)
    for hour in range(70):
        home.to(Server(f"{20 + hour}.1.1.1", 123), hour * HOUR).keep_rhythm(Rhythm("udp", 64, 48, 48), 300)
    home.upload(CLOUD)
    assert home.found() == []


@pytest.mark.parametrize(("own_port", "expected"), [(5000, []), (5001, UPLOAD)])
def test_video_to_a_viewer_is_ordinary_only_from_the_socket_that_the_maker_knows(own_port, expected):
    home = Home()
    home.to(Server("47.1.1.1", 32100), 5).keep_rhythm(Rhythm("udp", 280, 48, 20), 2.2 * DAY, own_port=5000)
    home.to(Server("80.1.1.1", 41234)).keep_rhythm(Rhythm("udp", 1, 30_000, 50), 60, own_port)
    assert home.found() == expected


@pytest.mark.parametrize("duration", [5, 5 * HOUR])
def test_an_upload_is_caught_after_a_first_small_contact_and_closes_with_its_size(duration):
    home = Home()
    home.to(BAD).request(10 * HOUR, 300, 200)
    home.upload(size=21_000_000, duration=duration)
    assert home.found() == UPLOAD
    assert 18 <= float(home.alerts()[-1].summary.split("uploaded ")[1].split(" MB")[0]) <= 24


def test_what_a_device_does_while_it_is_being_learned_is_usual():
    home = Home()
    for start in 600, LATER:
        home.upload(start=start)
        home.to(Server("60.1.1.1", 9000), start).keep_rhythm(BEACON, 600)
        home.login(CAMERA, PLUG, 22, start)
    assert home.found() == []


def test_a_nightly_backup_that_first_runs_just_after_learning_is_usual():
    home = Home()
    for start in 23 * HOUR, 47 * HOUR:
        home.upload(start=start)
    assert home.found() == []


def test_a_reported_channel_is_never_learned():
    home = Home(days=9)
    for day in range(2, 9):
        home.to(BAD, day * DAY).keep_rhythm(BEACON, 600)
    assert home.found()[0] == CALL_BACK[0]
    assert home.alerts()[-1].last_seen.timestamp() > START + 8 * DAY


@pytest.mark.parametrize("category", ["c2", "exfiltration"])
def test_a_reported_channel_that_comes_back_every_day_reopens_once(category):
    home = Home(days=12, routine=replace(ROUTINE, period=2 * HOUR))
    for day in range(2, 12):
        start = day * DAY + day % 4 * HOUR
        if category == "c2":
            home.to(BAD, start).keep_rhythm(BEACON, 600)
        else:
            home.upload(start=start)
    assert home.found() == [(category, "medium", CAMERA)] * 2


@pytest.mark.parametrize("size", [40, 20_000])
@pytest.mark.parametrize("has_scanned", [False, True])
def test_a_session_under_another_detectors_incident_is_not_learned(has_scanned, size):
    home = Home(routine=replace(ROUTINE, period=2 * HOUR))
    for port in range(1000, 1000 + 200 * has_scanned):
        Connection(home.wire, CAMERA, PLUG, port, 0.01).fail(5 * HOUR + port / 100, [], True)
    for start in 5 * HOUR + 30, 9 * HOUR, LATER:
        home.login(CAMERA, PLUG, 22, start)
    assert [category for category, *_ in home.found(size=size)] == ["recon", "intrusion"] * has_scanned


def test_a_barred_channel_stays_so_after_a_restart_and_an_older_one_is_not_barred():
    baseline, (old, new) = ChannelBaseline(), (Route(7, None, True, Service(6, port, False)) for port in (80, 22))
    for now, route in (0, old), (50, new):
        baseline.learn(route, now, (60, 100, 100), True, False)
    baseline.bar({7}, 51)
    baseline = ChannelBaseline.restored(SavedBaseline.model_validate_json(baseline.saved().model_dump_json()))
    assert [(baseline.is_usual(route), baseline.is_barred(route)) for route in (old, new)] == [
        (True, False),
        (False, True),
    ]


@pytest.mark.parametrize(("old_ends", "expected"), [(LATER, []), (3 * DAY, CALL_BACK)], ids=["moved", "added"])
def test_a_server_with_somewhat_other_sizes_is_ordinary_only_if_the_old_one_falls_silent(old_ends, expected):
    routine = Rhythm("connections", 10 * MINUTE, 600, 500)
    home = Home(days=old_ends / DAY, routine=routine)
    home.to(replace(BAD, port=443)).keep_rhythm(replace(routine, sent=280, received=240), 6 * HOUR)
    assert home.found() == expected


@pytest.mark.parametrize(("duration", "expected"), [(60, []), (2 * HOUR, CALL_BACK)])
def test_a_device_with_many_nameless_servers_may_retry_one_for_a_while(duration, expected):
    home = Home(days=0.01)
    for number in range(12):
        home.to(Server(f"{20 + number}.1.1.1", 443), number * 4 * HOUR + 9).keep_rhythm(ROUTINE, 2 * HOUR)
    home.to(replace(BAD, port=443)).keep_rhythm(replace(ROUTINE, period=3), duration)
    assert home.found() == expected


def test_stun_is_no_call_back_with_nothing_learned():
    for port, expected in (3478, []), (3400, [("c2", "low", CAMERA)]):
        home = Home(days=0.01)
        home.to(replace(BAD, port=port), 10).keep_rhythm(Rhythm("connections", 8, 100, 100), 240)
        assert home.found() == expected


def test_evidence_is_current_and_holds_only_what_stands_out():
    home = Home()
    home.to(BAD).keep_rhythm(replace(BEACON, transport="udp", received=92), 4.1 * HOUR)
    figures = {one.feature: one.value for one in home.alerts()[-1].evidence}
    assert figures["channel_exchanges"] >= 240
    assert figures["channel_duration"] >= 4 * HOUR
    assert figures["usual_channels_on_port"] == 0
    assert not {"channel_unlike_usual", "channel_repeats"} & figures.keys()
    for one in (one for alert in home.alerts() for one in alert.evidence if one.usual):
        assert one.value != pytest.approx(one.usual, rel=0.3)


def test_a_usual_server_is_forgotten_after_a_month():
    home = Home(days=33, routine=replace(ROUTINE, period=3 * HOUR))
    home.to(BAD, 2 * HOUR).keep_rhythm(BEACON, 600)
    home.to(replace(BAD, address="45.9.1.1"), 3 * DAY).keep_rhythm(replace(BEACON, sent=900), 30)
    home.to(replace(BAD, address="45.9.2.2"), 32 * DAY).keep_rhythm(BEACON, 600)
    assert [alert.target.ip for alert in home.opened()] == ["45.9.2.2"]


def test_a_device_that_wakes_three_times_a_day_is_learned_within_three_days():
    home = Home(days=3, routine=replace(ROUTINE, period=8 * HOUR))
    home.to(BAD, 2.9 * DAY).keep_rhythm(BEACON, 600)
    assert home.found() == CALL_BACK


def test_a_device_that_tries_new_things_every_day_gets_one_low_incident():
    home = Home(days=7, routine=replace(ROUTINE, period=HOUR))
    for number in range(1, 28):
        home.to(
            Server(f"{20 + number}.1.1.1", 5000 + number, f"app{number}.com"), number * 6 * HOUR - 9000
        ).keep_rhythm(BEACON, 300)
    assert home.found() == [("c2", "low", CAMERA)]


def used_on(days, until):
    """On each of these days, somebody opens an app that asks several new hosts once."""
    home = Home(days=until, routine=replace(ROUTINE, period=HOUR))
    for day in days:
        open_app(home, day, hosts=4)
    return home


def open_app(home, day, hosts):
    for number in range(hosts):
        server = Server(f"{20 + int(day)}.{number}.1.1", 8443, f"app{int(day * 10)}-{number}.com")
        connection, time = home.to(server).connect(day * DAY + number)
        connection.close(connection.exchange(time, 300, 900))


@pytest.mark.parametrize(
    ("days", "day", "severity"),
    [([1.2, 3.2], 9, "low"), ([3.2], 9, "medium"), ([3.2, 3.4], 9, "medium"), ([1.2, 3.2], 16, "medium")],
)
def test_two_bursts_of_new_things_in_two_weeks_show_a_little_used_phone(days, day, severity):
    home = used_on(days, day + 0.1)
    home.to(BAD, day * DAY).keep_rhythm(BEACON, 15 * MINUTE)
    [alert] = home.opened()
    assert (alert.category, alert.severity, "talked only to" in alert.summary) == ("c2", severity, severity == "medium")


@pytest.mark.parametrize("size", [50, 20_000])
@pytest.mark.parametrize(("days", "expected"), [([1.2, 3.2], []), ([3.2], [("anomaly", "low", CAMERA)])])
def test_a_little_used_phone_may_be_far_busier_than_ever(days, expected, size):
    home = used_on(days, 6)
    open_app(home, 5.5, hosts=60)
    assert home.found(size=size) == expected


@pytest.mark.parametrize(("client", "server"), [(CAMERA, PLUG), ("80.1.1.1", CAMERA)])
@pytest.mark.parametrize("port", [22, 23, 445, 3389, 5555, 5900])
def test_a_first_remote_session_is_an_intrusion_by_whoever_opened_it(client, server, port):
    home = Home(routine=replace(ROUTINE, period=2 * HOUR))
    home.login(client, server, port)
    [alert] = home.opened()
    assert (alert.category, alert.severity, alert.source.ip, alert.target.ip) == ("intrusion", "medium", client, server)


def test_a_knock_and_a_session_from_a_new_computer_are_no_intrusion():
    home = Home()
    connection, time = home.to(Server(CAMERA, 22), device="80.1.1.1").connect(LATER)
    connection.close(connection.send(time, 30, from_server=True))
    home.login("192.168.1.99", CAMERA, 22)
    assert home.found() == []


def test_with_nothing_learned_a_reverse_shell_is_a_low_incident():
    home = Home(days=0.01)
    shell, time = home.to(BAD).connect(10)
    for number in range(10):
        shell.send(shell.send(time + 7 * number + 3, 10, from_server=True), 40 * 2 ** (number % 7))
    assert home.found() == [("c2", "low", CAMERA)]


def test_a_server_that_has_taken_over_for_hours_may_then_change_its_sizes():
    routine, moved = Rhythm("connections", 3 * MINUTE, 100, 140), replace(BAD, port=443)
    home = Home(days=LATER / DAY, routine=routine)
    home.to(moved).keep_rhythm(routine, 8 * HOUR)
    home.to(moved, LATER + 8 * HOUR).keep_rhythm(replace(routine, sent=900), 3 * HOUR)
    assert home.found() == []


@pytest.mark.parametrize(("has_answered", "expected"), [(True, []), (False, CALL_BACK)])
def test_retrying_a_dead_server_is_a_call_back_only_if_it_never_answered(has_answered, expected):
    home, spare = Home(days=3), replace(BAD, name="spare.maker.net")
    if has_answered:
        home.to(spare, 1.5 * DAY).keep_rhythm(BEACON, 1)
    home.to(spare).try_in_vain(60, 0, HOUR)
    assert home.found() == expected


def test_a_baseline_outlasts_a_restart():
    home, first, second = Home(), new_pipeline(), new_pipeline()
    home.upload(CLOUD)
    home.to(BAD).keep_rhythm(BEACON, 600)
    restart = (START + LATER - 60) * 10**9
    home.alerts(first, change=lambda trace: trace.between(0, restart))
    second.restore(json.loads(json.dumps(first.learned())))
    assert home.found(pipeline=second, change=lambda trace: trace.between(restart, 2 * restart)) == CALL_BACK


def test_the_networks_that_version_1_learned_are_still_usual():
    baseline = {"age": 300, "active": 300, "idle": 0, "places": [0xFFFF3401], "usual": {}, "peaks": {}}
    pipeline, home = new_pipeline(), Home(days=0.1)
    pipeline.restore({"version-1": {"devices": [[0x1BC0A80114, 0xFFFFC0A80114, baseline]]}})
    home.upload(Server("52.1.200.9", 8443), start=600)
    home.upload(start=900)
    assert [alert.target.ip for alert in home.opened(pipeline=pipeline)] == [BAD.address]


@pytest.mark.parametrize(("begins", "expected"), [(600, []), (DAY, CALL_BACK)])
def test_a_device_that_version_1_learned_first_shows_its_channels(begins, expected):
    baseline = {"age": 300, "active": 300, "idle": 0, "places": [], "usual": {}, "peaks": {}}
    pipeline, home = new_pipeline(), Home(days=1.2)
    pipeline.restore({"version-1": {"devices": [[0x1BC0A80114, 0xFFFFC0A80114, baseline]]}})
    home.to(BAD, begins).keep_rhythm(BEACON, 600)
    assert home.found(pipeline=pipeline) == expected


def test_an_address_keeps_its_domain_over_restarts_though_the_device_never_asks_again():
    home, learned, cached = Home(), {}, Server("3.213.24.175", 443, "fw.ring.com")
    home.to(cached, 100).keep_rhythm(BEACON, 200)
    home.to(replace(CLOUD, address="18.2.2.2"), 400).keep_rhythm(BEACON, 200)
    home.to(replace(cached, name=None)).keep_rhythm(BEACON, 600)
    for day in range(3):
        pipeline, edges = new_pipeline(), [(START + at * DAY) * 10**9 for at in (day, day + 1)]
        pipeline.restore(learned)
        assert home.found(pipeline=pipeline, change=lambda trace, edges=edges: trace.between(*edges)) == []
        learned = json.loads(json.dumps(pipeline.learned()))


def test_a_busy_neighbour_does_not_hide_a_slow_call_back(monkeypatch):
    monkeypatch.setattr(buffer, "ROUND_ROWS", 500)
    monkeypatch.setattr(tracking, "MAX_CHANNELS", 200)
    home = Home()
    home.to(BAD).keep_rhythm(replace(BEACON, period=30 * MINUTE), 3 * HOUR)
    home.to(CLOUD, 2, PLUG).keep_rhythm(ROUTINE, 2 * DAY)
    for number in range(5000):
        home.to(Server(f"70.1.{number % 250}.1", 2000 + number), LATER + 2 * number, PLUG).keep_rhythm(BEACON, 1)
    assert CALL_BACK[0] in home.found()


def test_batch_size_changes_nothing():
    home = Home(days=2.05, routine=replace(ROUTINE, period=HOUR))
    home.to(BAD).keep_rhythm(Rhythm("kept", 3, 20, 20), 300)
    home.upload(Server("60.1.1.1", 21), duration=40)
    assert len(home.opened()) == 2
    assert home.alerts(size=3) == home.alerts()


def test_endless_new_channels_do_not_hide_a_call_back(monkeypatch):
    monkeypatch.setattr(buffer, "ROUND_ROWS", 4000)
    home, pipeline = Home(), new_pipeline()
    home.to(BAD).keep_rhythm(BEACON, 300)
    for number in range(4 * MAX_CHANNELS):
        source = f"192.168.{2 + number % 200}.{1 + number // 200}"
        home.wire.udp(LATER + number / 130, source, 5000, f"70.1.{number % 250}.1", 9000, 20)
    assert CALL_BACK[0] in home.found(pipeline=pipeline)
    assert pipeline.detectors[-1].tables[0].evicted > MAX_CHANNELS


@pytest.mark.parametrize(
    ("name", "body", "expected"),
    [(None, b"\x7fELF\1", [("c2", "low", CAMERA)]), (None, b"PK\3\4", []), ("get.maker.com", b"\x7fELF\1", [])],
)
def test_with_nothing_learned_calls_to_a_bare_address_that_has_just_sent_a_program_are_a_low_incident(
    name, body, expected
):
    home = Home(days=0.01)
    home.to(Server(BAD.address, 80, name)).request(10, b"GET /a HTTP/1.0\r\n\r\n", b"HTTP/1.0 200 OK\r\n\r\n" + body)
    home.to(BAD, 15).keep_rhythm(Rhythm("kept", 60, 2, 2), 600)
    assert home.found() == home.found(size=1, may_wait=False) == expected


def test_a_scan_is_not_checked_probe_by_probe_and_nothing_changes_by_that(monkeypatch):
    home = Home()
    for port in range(1000, 1400):
        home.to(Server(PLUG if port % 2 else BAD.address, port), LATER + port).try_in_vain(5, 0, 1)
    home.to(Server("60.1.1.1", 9000)).request(LATER + 1100, 300, 200)
    home.to(Server("61.1.1.1", 9000), LATER + 1200).keep_rhythm(BEACON, 600)
    home.login(CAMERA, PLUG, 22, LATER + 1300)
    checked, check = [], ChannelDetector._check
    monkeypatch.setattr(ChannelDetector, "_check", lambda *arguments: checked.append(1) or check(*arguments))

    def outcome():
        checked.clear()
        return home.alerts(pipeline := new_pipeline()), pipeline.learned()["channels"], len(checked)

    *results, checks = outcome()
    monkeypatch.setattr(ChannelDetector, "_bare_touches", lambda *_: [])
    *full_results, all_checks = outcome()
    assert results == full_results
    assert {"c2", "intrusion"} <= {alert.category for alert in results[0]}
    assert all_checks - checks > 380

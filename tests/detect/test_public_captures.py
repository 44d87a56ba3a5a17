import csv

import peewit


def test_every_public_capture_replays(shared):
    """Benign ones of an origin that no model may be trained on are also silent."""
    with (shared / "captures/manifest.csv").open() as manifest:
        rows = list(csv.DictReader(manifest))
    alerts = {row["path"]: list(peewit.replay(shared / "captures" / row["path"])) for row in rows}
    unseen = [row["path"] for row in rows if (row["kind"], row["use"]) == ("benign", "evaluate")]
    assert unseen
    assert [path for path in unseen if alerts[path]] == []

#!/bin/sh
# The interpreter that may capture cannot start where NET_RAW is dropped; replay and demo do not need it.
python=/opt/peewit/bin/python-capture
"$python" -S -c '' 2>/dev/null || python=/opt/peewit/bin/python3
exec "$python" -m peewit "$@"

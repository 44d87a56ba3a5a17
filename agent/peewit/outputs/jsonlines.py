"""One alert a line on standard output, for programs."""

import json
import sys
from collections.abc import Sequence

from peewit.incidents.alert import Alert
from peewit.outputs.base import Output


class JsonLines(Output):
    name = "standard output"

    def emit(self, alerts: Sequence[Alert]) -> None:
        # Plain ASCII, so that no terminal obeys a control character in a topic or a host name.
        sys.stdout.writelines(json.dumps(alert.model_dump(mode="json")) + "\n" for alert in alerts)
        sys.stdout.flush()

"""Say that an incident is normal, so that its like is no longer reported."""

import argparse
import json
import re
from datetime import datetime, timedelta
from typing import TYPE_CHECKING

from peewit.cli import options
from peewit.errors import PeewitError
from peewit.text import inert

if TYPE_CHECKING:
    from peewit.incidents.alert import Alert
    from peewit.incidents.settings import Rule

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("incident", nargs="?", metavar="INCIDENT_ID", help="make the narrowest rule that covers it")
    what.add_argument("--list", action="store_true", help="show the rules")
    what.add_argument("--remove", metavar="RULE_ID", help="take a rule back")
    parser.add_argument("--for", dest="span", type=_span, metavar="TIME", help="let it expire, as in 30m, 12h or 7d")
    parser.add_argument("--any-source", action="store_true", help="agree to a rule that covers every source")
    options.add_subset(parser, broker=False)


def run(arguments: argparse.Namespace) -> int:
    config = options.read_config(arguments)

    from peewit.cli.lookup import find_incident, find_state
    from peewit.service.rules import read_rules, rule_id, write_rules
    from peewit.service.state import is_held

    folder = find_state(config)
    rules = {rule_id(rule): rule for rule in read_rules(folder)}
    if arguments.list:
        listed = [*rules.items(), *(("config", rule) for rule in config.allow)]
        for name, rule in listed:
            _show("Expired" if _has_expired(rule) else "Allowed", name, rule, config.json_output)
        if not listed and not config.json_output:
            print("There are no rules.")
        return 0
    if arguments.incident is None:
        if (name := arguments.remove) not in rules:
            raise PeewitError(
                f"there is no rule {name}; see `peewit allow --list`, and edit those in the configuration"
            )
        rule = rules.pop(name)
    else:
        rule = _rule_for(find_incident(folder, arguments.incident), arguments)
        rules[name := rule_id(rule)] = rule
    write_rules(folder, [kept for kept in rules.values() if not _has_expired(kept)])
    _show("Removed" if arguments.remove else "Allowed", name, rule, config.json_output)
    if not config.json_output:
        applies = "The sensor applies this within seconds." if is_held(folder) else "This applies from the next start."
        print(applies + ("" if arguments.remove else f" To undo it: peewit allow --remove {name}"))
    return 0


def _rule_for(alert: "Alert", arguments: argparse.Namespace) -> "Rule":
    from peewit.service.rules import in_words, narrowest_rule

    if any(item.feature == "message_bytes" for item in alert.evidence):
        raise PeewitError(f"a rule for {alert.id} would silence floods too; raise mqtt_largest_message instead")
    rule = narrowest_rule(alert)
    about_a_topic = rule.category == "anomaly" and rule.topic is not None
    if rule.source is None and not about_a_topic and not arguments.any_source:
        raise PeewitError(
            f"{alert.id} has no single source, so its rule would silence {in_words(rule)}; if you mean that, "
            "add --any-source, best with a limit such as --for 2h"
        )
    if arguments.span:
        return rule.model_copy(update={"expires": datetime.now().astimezone().replace(microsecond=0) + arguments.span})
    return rule


def _has_expired(rule: "Rule") -> bool:
    return rule.expires is not None and rule.expires <= datetime.now().astimezone()


def _show(verb: str, name: str, rule: "Rule", as_json: bool) -> None:
    from peewit.service.rules import in_words

    if as_json:
        print(json.dumps({"id": name, **rule.model_dump(mode="json")}))
    else:
        print(inert(f"{verb} ({name}): {in_words(rule)}") + (f"\n  {inert(rule.note)}" if rule.note else ""))


def _span(text: str) -> timedelta:
    if found := re.fullmatch(r"([1-9][0-9]{0,3}) ?([mhdw])", text):
        return timedelta(**{_UNITS[found[2]]: int(found[1])})
    raise argparse.ArgumentTypeError("expected minutes, hours, days or weeks, as in 30m, 12h, 7d or 2w")

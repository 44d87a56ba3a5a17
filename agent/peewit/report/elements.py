"""Builds HTML and SVG as a tree, so that the library escapes all text."""

from xml.etree.ElementTree import Element

from peewit.text import inert


def element(name: str, content: str | list[Element] = "", **attributes: object) -> Element:
    """`class_` and `text_anchor` become `class` and `text-anchor`."""
    made = Element(name, {key.strip("_").replace("_", "-"): inert(str(value)) for key, value in attributes.items()})
    if isinstance(content, str):
        made.text = inert(content)
    else:
        made.extend(content)
    return made

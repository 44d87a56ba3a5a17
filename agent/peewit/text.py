"""Text for people: counts, and outside text made harmless."""

from collections import Counter


def inert(text: str) -> str:
    """The text on one line, with control and direction characters spelt out so that no terminal obeys them."""
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def undecoded_note(undecoded: Counter[str]) -> str:
    causes = ", ".join(f"{why}: {count:,}" for why, count in undecoded.most_common(5))
    return f"{counted(undecoded.total(), 'packet')} could not be decoded ({causes})."


def reason(error: BaseException) -> str:
    """What went wrong, without the error number and path that `str` puts around it."""
    return getattr(error, "strerror", None) or str(error) or type(error).__name__

"""Keep a user's text from acting as anything but text."""


def printable(text: str) -> str:
    r"""Spell out control characters, which a terminal would obey and a page would hide.

    >>> print(printable("layer\x1b[2J"))
    layer\x1b[2J
    """
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)

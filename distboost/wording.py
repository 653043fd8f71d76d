"""Small pieces of text for people."""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def printable(text: str) -> str:
    """Names come from users' files, and must not start new lines or steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)

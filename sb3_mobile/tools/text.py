"""Displaying text that comes from users' files."""


def escape_control_characters(text: str) -> str:
    """Replace non-printable characters, which a terminal could execute, with backslash escapes."""
    return "".join(
        character if character.isprintable() else character.encode("unicode_escape").decode()
        for character in text
    )

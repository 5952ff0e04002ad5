"""The one spelling of a tag's value, which the configuration and the cost reports share."""

import unicodedata


def tag_value(typed: str) -> str:
    """Values that look alike must be equal, or one team's cost would be split over two rows."""
    return unicodedata.normalize("NFC", typed.strip())

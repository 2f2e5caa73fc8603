"""File formats at the level of bytes and text. Nothing here knows about graphs."""

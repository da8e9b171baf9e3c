"""Text, HTML and figures, from plain data."""

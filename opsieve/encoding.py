"""Text files as editors save them."""


def decoded(data: bytes, errors: str = "strict") -> str:
    """UTF-8, or UTF-16 by its byte-order mark."""
    return data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig", errors)

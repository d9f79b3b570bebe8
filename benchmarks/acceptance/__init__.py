"""Whether accepting a known fault lets a later one through."""

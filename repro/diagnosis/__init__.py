"""`repro explain`: name what differs from the stated release or from the references."""

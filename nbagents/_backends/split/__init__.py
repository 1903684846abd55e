"""``split=``: reading a long cell or attachment in parts, and making one result of them."""

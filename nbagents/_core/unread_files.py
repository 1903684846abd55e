"""The files that a row names and its worker could not read. Such a row fails."""

UNREAD = "./unread "  # a key among the dependencies of a step: then a path, with the cause
FAILURE = "unread file: "  # the start of such a row's error

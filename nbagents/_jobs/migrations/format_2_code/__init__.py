"""The digest that format 2 took of a user's code. Any change here loses stored answers."""

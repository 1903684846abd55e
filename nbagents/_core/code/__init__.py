"""What the code of users is, holds and changes, for the identity of a task."""

# The disk library.

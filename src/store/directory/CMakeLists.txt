# The directory library.

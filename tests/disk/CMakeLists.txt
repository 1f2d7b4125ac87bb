# Tests of the disk library.

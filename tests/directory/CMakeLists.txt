# Tests of the directory library.

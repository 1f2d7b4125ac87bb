# Tests of the transport library.

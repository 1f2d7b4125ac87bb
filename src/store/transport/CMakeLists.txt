# The transport library.

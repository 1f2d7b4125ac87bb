"""Hides all that has been imported from the garbage collector, for good.

An engine collects nine times as it starts and stops, which would take most of a test's time.
"""

import gc

gc.freeze()
gc.unfreeze = lambda: None

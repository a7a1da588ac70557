"""What lists, searches and totals are read from. It is derived from the facts, and can always be rebuilt.

A commit only marks its run, in the statement that it runs anyway. The marked runs are indexed before each list is
read, and by the sweep. Runs that an older version stored are marked from the start, and take the same path.
"""

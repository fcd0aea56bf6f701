"""Watch a live exam from its logs.

`review` reads the audited sessions into blocks of arrays, and `analysis` makes a few passes over
them. From what that finds, `remedies` counts the decisions that faults have touched, and
`next_version` makes the bank and the design to publish next.
"""

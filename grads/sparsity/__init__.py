"""Sparse Jacobians and Hessians: the pattern from the program's structure, and the entries from a few products.

`webs.py` has the idea, `rules.py` and `control.py` apply it to each family of ops, `closure.py` reads the pattern off,
and `colouring.py` plans the products.
"""

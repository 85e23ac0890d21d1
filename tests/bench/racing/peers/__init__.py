"""The peers. Each module has VERSION and, for each row that it runs, a function of that name.

Such a function takes the row's Work, and yields a Trial for each setting that may be its best.
"""

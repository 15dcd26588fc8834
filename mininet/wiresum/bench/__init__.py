"""Times collectives on a fabric, beside other libraries on the same links.

`run_benchmark` keeps one idle team of worker processes for each library, and has the teams take
turns. A new collective is a row in `collectives` and a method on each class in `libraries`.
"""

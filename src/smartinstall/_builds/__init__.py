"""Choose the builds for a request and a machine, judge the add-ons beside them, and describe the result.

`provider.choose_builds` is the search. Nothing here changes anything, and indexes are seen only through
`inputs.Repository`.
"""

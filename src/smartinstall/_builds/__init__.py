"""Choose the builds for a request and a machine, judge the add-ons beside them, and describe the result.

`provider.choose_builds` is the search, and `result.make_resolution` describes its outcome. Nothing here changes the
environment, and indexes are seen only through `inputs.Repository`.
"""

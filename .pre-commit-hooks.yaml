- id: smartinstall-check
  name: smartinstall rewrite --check
  description: Fail if a file has to be rewritten. Set `files` to the ones that you keep rewritten.
  entry: smartinstall rewrite --check
  language: python
  files: (^|/)requirements[^/]*\.txt$

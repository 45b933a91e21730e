"""Whether an environment works, and if not, why.

`verify` runs each family's `smoke_test` after an install. For `smartinstall doctor`, `checks` holds what is installed
against the machine, and `repair` plans the cure. A log is read by `logs`, searched for known messages by `symptoms`,
and explained by `log_diagnosis`, which asks the `handlers` what each message means on this machine.

The compiled GPU code of other packages is checked by `add_ons`, and loaded by `add_on_loading` through `load_test`.

Other packages are imported, by `verify_imports` after an install and by `examine_imports` for doctor: `import_targets`
chooses them, `import_test` runs each, and `import_diagnosis` explains a failure. `advice` writes every command.
"""

"""An application's first start: make its environment, show what it needs, ask, and install it with progress.

Usage: python launcher.py ENVIRONMENT REQUIREMENT...
"""

import sys

import smartinstall


def show(event: smartinstall.Event) -> None:
    """A window would also raise here once its Cancel button was pressed."""
    if event.kind == "download" and event.done and event.total:
        print(f"{event.done / event.total:.0%}", end="\r")
    elif event.kind in ("step", "info", "warning"):
        print(event.message)


def main(environment: str, *requirements: str) -> int:
    try:
        python = smartinstall.create_environment(environment, on_event=show)
        plan = smartinstall.plan(requirements, python=python)
        for package in plan.packages:
            print(f"{package.name} {package.version}: {package.reason}")
        for warning in plan.warnings:
            print(f"Warning: {warning}")
        if input(f"Download about {plan.download_size / 1e6:.0f} MB? [y/N] ").lower() != "y":
            return 1
        smartinstall.install(plan, on_event=show)
    except smartinstall.SmartinstallError as error:
        print(error)
        if isinstance(error, smartinstall.ProofError):  # it is installed, and does not work
            for finding in smartinstall.doctor(environment).findings:
                print(finding.message, finding.fix)
        return error.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

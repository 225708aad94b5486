"""The `snaketune` command."""

__all__ = ["main"]


def main() -> None:
    from snaketune.cli.app import run

    run()

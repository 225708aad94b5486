"""The three properties that specify snaketune, tested from outside. See docs/developing.md."""

from snaketune.cli import main

main()

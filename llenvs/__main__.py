from llenvs.cli import main

main()

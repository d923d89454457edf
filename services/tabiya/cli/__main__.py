from tabiya.cli.main import main

main()

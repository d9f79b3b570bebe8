from opsieve.cli import main

main()

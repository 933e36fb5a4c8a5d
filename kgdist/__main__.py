from kgdist.cli import main

main()

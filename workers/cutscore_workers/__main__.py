from cutscore_workers.cli import main

main()

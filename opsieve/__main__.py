from opsieve.cli import main

try:
    main()
finally:
    # After an interrupt that passed through any `exec`, as in making a dataclass, `python -m` would end by
    # SIGINT whatever our exit status. Another `exec` clears its memory of that.
    exec("")

"""The script that `launch` names. Python runs it in isolation, so it has to find its own package."""

import os
import sys

if __name__ == "__main__":
    # Last, so that nothing installed beside us can shadow the standard library.
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__)))))

    from runtelemetry.relay.main import main

    main(sys.argv[1:])

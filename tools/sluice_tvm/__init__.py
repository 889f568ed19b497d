"""What needs real TVM v0.19: compiling models for the tests, and running TVM as a reference and a peer.

It runs in build/tvm-env.
"""

import ctypes
import os
import sys

os.environ["TOPHUB_LOCATION"] = "NONE"  # or every build tries to download tuning logs
ctypes.CDLL(f"{sys.prefix}/lib/libstdc++.so.6")  # before TVM loads the system's, which may be older

"""Runs a command in a new network namespace, once its one interface, the loopback, is up."""

import fcntl
import os
import socket
import struct
import sys

SET_FLAGS, UP = 0x8914, 1

with socket.socket() as handle:
    assert [name for _, name in socket.if_nameindex()][:1] == ["lo"]
    fcntl.ioctl(handle, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
os.execvp(sys.argv[1], sys.argv[1:])

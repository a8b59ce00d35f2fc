"""Adds the names of the installed jaxlib's compile options to xla_options.txt. It needs `protobuf`.

The names are the fields of XLA's `DebugOptions`, whose descriptor is compiled into jaxlib.
"""

from pathlib import Path

import jaxlib
from google.protobuf import descriptor_pb2
from google.protobuf.message import DecodeError

LIST = Path(__file__).with_name("xla_options.txt")


def debug_options() -> descriptor_pb2.DescriptorProto:
    library = Path(jaxlib.__file__).with_name("libjax_common.so").read_bytes()
    start = library.index(b"\n\x0cDebugOptions\x12")
    # The message follows its tag and its length, which is a varint of three bytes.
    length = sum((byte & 0x7F) << (7 * place) for place, byte in enumerate(library[start - 3 : start]))
    try:
        return descriptor_pb2.DescriptorProto.FromString(library[start : start + length])
    except DecodeError as error:
        raise SystemExit(f"the descriptor is not where it used to be: {error}") from error


def main() -> None:
    kinds = {name: kind for name, _, kind in (line.partition(" ") for line in LIST.read_text().splitlines())}
    message = debug_options()
    kinds = dict.fromkeys(message.reserved_name, "") | kinds
    kinds |= {field.name: "bool" if field.type == field.TYPE_BOOL else "" for field in message.field}
    LIST.write_text("".join(f"{name} {kind}".strip() + "\n" for name, kind in sorted(kinds.items())))


if __name__ == "__main__":
    main()

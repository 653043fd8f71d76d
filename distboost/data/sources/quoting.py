"""Where a CSV file can be cut without parting the lines of a quoted cell."""

import numpy as np

from distboost.data.sources.lines import end_of_lines
from distboost.jit import lean_kernel

_QUOTE, _FEED, _RETURN = b'"\n\r'


def end_of_rows(delimiter: str, data: bytes) -> int:
    """The end of the last whole row in bytes that start with a row."""
    end = end_of_lines(data)
    return int(_end_outside_quotes(np.frombuffer(data, np.uint8, end), ord(delimiter))) if b'"' in data else end


@lean_kernel
def _end_outside_quotes(data: np.ndarray, delimiter: int) -> int:
    """As for the reader, a quote opens only at the start of a cell: the one in `5" disk` is text."""
    end, quoted, may_open = 0, False, True
    for index in range(len(data)):
        byte = data[index]
        if quoted:
            quoted, may_open = byte != _QUOTE, True  # a doubled quote closes, and opens again
        elif byte == _FEED or byte == _RETURN:  # noqa: SIM109
            end, may_open = index + 1, True
        else:
            quoted, may_open = may_open and byte == _QUOTE, byte == delimiter
    return end

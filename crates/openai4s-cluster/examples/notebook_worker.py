"""The worker of the notebook example. It runs one cell for each line of its standard input.

It knows nothing about clusters: a request is the JSON list `[id, code]`, and its reply is
`[id, what the code printed]`.
"""

import contextlib
import io
import json
import sys
import traceback


def run_cell(code: str, variables: dict[str, object]) -> str:
    output = io.StringIO()
    with contextlib.redirect_stdout(output):
        try:
            exec(compile(code + "\n", "<cell>", "single"), variables)  # noqa: S102
        except Exception as error:  # noqa: BLE001
            print("".join(traceback.format_exception_only(type(error), error)), end="")
    return output.getvalue()


def main() -> None:
    variables: dict[str, object] = {}
    for line in sys.stdin:
        try:
            cell, code = json.loads(line)
        except ValueError:
            continue  # The line is empty, or a crash of the service cut it short.
        print(json.dumps([cell, run_cell(code, variables)]), flush=True)


if __name__ == "__main__":
    main()

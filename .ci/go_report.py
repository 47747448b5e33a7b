"""Print the results of `go test -json`, and fail if a test skipped for anything but a GPU."""

import json
import sys
from collections import Counter, defaultdict


def main() -> int:
    output: defaultdict[tuple[str, str], str] = defaultdict(str)
    counts: Counter[str] = Counter()
    for line in sys.stdin:
        event = json.loads(line)
        action, package, test = event["Action"], event.get("Package", ""), event.get("Test", "")
        if "Output" in event and test:
            output[package, test] += event["Output"]
        elif "Output" in event and event["Output"] != "PASS\n":
            print(event["Output"], end="", flush=True)
        elif action in ("pass", "fail", "skip") and test:
            said = output.pop((package, test), "")
            if action == "skip" and "GPU" not in said.replace(test, ""):
                action, said = "fail", said + "CI may not skip this test.\n"
            if action != "pass":
                print(said, end="", flush=True)
            counts[action] += 1
    # A crash or a timeout leaves tests unfinished.
    print("".join(output.values()), end="")
    print(f"{counts['pass']} passed, {counts['fail']} failed, {counts['skip']} need a GPU")
    return int(counts["fail"] > 0 or counts["pass"] == 0)


if __name__ == "__main__":
    sys.exit(main())
